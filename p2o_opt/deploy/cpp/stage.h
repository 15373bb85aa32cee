// One model between the two small graphs that prepare its photo and decode its outputs. readers.json describes it.
#pragma once

#include <nlohmann/json.hpp>
#include <opencv2/imgproc.hpp>
#include <optional>
#if CV_VERSION_MAJOR >= 5
#include <opencv2/geometry.hpp>
#endif

#include "model.h"

namespace p2o {

using Json = nlohmann::ordered_json;

template <typename Number>
std::vector<Number> numbers(const Ort::Value& tensor) {
  const size_t count = tensor.GetTensorTypeAndShapeInfo().GetElementCount();
  return with_elements(tensor, [&](auto elements) {
    std::vector<Number> result(count);
    for (size_t i = 0; i < count; ++i) result[i] = static_cast<Number>(static_cast<double>(elements[i]));
    return result;
  });
}

// The last two axes of a tensor, with no copy.
inline cv::Mat plane(const Ort::Value& tensor, int type) {
  const auto shape = tensor.GetTensorTypeAndShapeInfo().GetShape();
  return cv::Mat(int(shape.rbegin()[1]), int(shape.back()), type, const_cast<void*>(tensor.GetTensorRawData()));
}

inline cv::Mat resized(const cv::Mat& picture, cv::Size size, int interpolation = cv::INTER_LINEAR) {
  cv::Mat result;
  cv::resize(picture, result, size, 0, 0, interpolation);
  return result;
}

struct Outputs {
  std::vector<Ort::Value> tensors;  // the decoding's, or the model's own if it has none
  cv::Size input;
  cv::Point2d scale, offset;  // a pixel of the photo is at `pixel * scale + offset` in the input
};

class Stage {
 public:
  Stage(const Ort::Env& env, const std::filesystem::path& bundle, const Json& described, const Settings& settings)
      : about(described),
        prepare_(env, bundle / file("prepare"), {settings.threads, "cpu", {}}),
        model_(env, bundle / file("model"), settings) {
    if (about.contains("decode")) decode_.emplace(env, bundle / file("decode"), Settings{settings.threads, "cpu", {}});
  }

  const Json about;

  Outputs operator()(cv::Mat photo) {
    if (about.contains("line")) photo = resized(photo, line_size(photo));
    if (!photo.isContinuous()) photo = photo.clone();
    const int64_t shape[] = {photo.rows, photo.cols, 3};
    const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
    std::vector<Ort::Value> tensors;
    tensors.push_back(Ort::Value::CreateTensor<uint8_t>(memory, photo.data, 3 * photo.total(), shape, 3));
    tensors = prepare_.run(tensors);
    Ort::Value geometry = std::move(tensors.back());
    tensors.pop_back();
    const auto place = numbers<double>(geometry);
    tensors = model_.run(tensors);
    if (decode_) {
      tensors.push_back(std::move(geometry));
      tensors = decode_->run(tensors);
    }
    return {std::move(tensors), {int(place[3]), int(place[2])}, {place[5], place[4]}, {place[7], place[6]}};
  }

  // A class, by its number and its label. Without a label, the number stands in.
  Json named(int id) const {
    const Json& labels = about["labels"];
    return {{"id", id}, {"label", id >= 0 && size_t(id) < labels.size() ? labels[id] : Json(std::to_string(id))}};
  }

 private:
  std::filesystem::path file(const char* key) const { return std::filesystem::u8path(about[key].get<std::string>()); }

  // OpenCV resizes a line of text here, since a reading can turn on how its bytes are rounded.
  cv::Size line_size(const cv::Mat& line) const {
    const int height = about["line"]["height"], usual = about["line"]["usual"], most = about["line"]["most"];
    const double width = height * (double(line.cols) / line.rows);
    return {int(std::min<double>(width <= usual ? std::ceil(width) : width, most)), height};
  }

  Model prepare_, model_;
  std::optional<Model> decode_;
};

}  // namespace p2o
