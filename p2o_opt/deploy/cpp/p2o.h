// A bundle's answer for a photo, as the JSON that run.py prints. An app needs only this header:
//
//   p2o::Reader reader("bundle");
//   p2o::Json answer = reader(cv::imread("photo.jpg"));
#pragma once

#include <map>

#include "text_lines.h"
#include "text_search.h"

namespace p2o {

// It may be shared between threads. Each failure is a std::exception.
class Reader {
 public:
  // With no `profile`, it is the first that loads here. `model` chooses one of several by its name.
  explicit Reader(const std::filesystem::path& bundle, const Settings& settings = {}, const std::string& profile = "",
                  const std::string& model = "") {
    env_.DisableTelemetryEvents();
    std::ifstream file(bundle / "cpp" / "readers.json");
    if (!file) throw std::runtime_error(bundle.string() + " is not the folder of a bundle");
    std::string failure = "the bundle has no such profile or model";
    for (const Json& each : Json::parse(file)) {
      if (each["model"] != model || (!profile.empty() && each["profile"] != profile)) continue;
      try {
        load(bundle, each, settings);
        return;
      } catch (const std::exception& error) {
        failure = error.what();
        warnings.push_back("The next profile is used in place of " + each["profile"].get<std::string>() + ": " +
                           failure);
      }
    }
    throw std::runtime_error(failure);
  }

  std::string task;
  std::vector<std::string> warnings;

  // `photo` is BGR bytes, as cv::imread gives them.
  Json operator()(const cv::Mat& photo) {
    if (photo.empty() || photo.dims != 2 || photo.type() != CV_8UC3)
      throw std::invalid_argument("a photo is BGR bytes");
    if (task == "ocr") {
      Stage* classifier = stages_.count("classifier") ? &stages_.at("classifier") : nullptr;
      const auto boxes = TextSearch(stages_.at("detector"))(photo);
      return of_boxes(read_boxes(photo, boxes, classifier, stages_.at("recognizer"), chain_));
    }
    Stage& stage = stages_.at("model");
    if (task == "text_detection") return of_boxes(TextSearch(stage)(photo));
    if (task == "text_recognition") {
      const Reading reading = read_line(stage, photo);
      return {{"text", reading.text}, {"score", reading.score}};
    }
    const std::vector<Ort::Value> out = stage(photo).tensors;
    if (task == "classification") return {{"classes", entries(stage, out[0], out[1])}};
    if (task == "segmentation") return of_mask(stage, out[0]);
    if (task == "detection") {
      Json objects = entries(stage, out[1], out[2]);
      const auto sides = numbers<double>(out[0]);
      for (size_t i = 0; i < sides.size(); ++i) objects[i / 4]["box"].push_back(sides[i]);
      return {{"objects", objects}};
    }
    Json values = Json::array();
    for (const Ort::Value& each : out) values.push_back(numbers<double>(each));
    return {{"values", values}};
  }

 private:
  void load(const std::filesystem::path& bundle, const Json& described, const Settings& settings) {
    if (described.contains("refusal")) throw std::runtime_error(described["refusal"].get<std::string>());
    stages_.clear();
    for (const auto& [role, stage] : described["stages"].items())
      stages_.try_emplace(role, env_, bundle, stage, settings);
    task = described["task"];
    chain_ = described["chain"];
  }

  static Json entries(const Stage& stage, const Ort::Value& classes, const Ort::Value& scores) {
    Json all = Json::array();
    const auto numbered = numbers<double>(scores);
    for (const int id : numbers<int>(classes)) {
      all.push_back(stage.named(id));
      all.back()["score"] = numbered[all.size() - 1];
    }
    return all;
  }

  static Json of_mask(const Stage& stage, const Ort::Value& mask) {
    const auto pixels = numbers<int>(mask);
    std::vector<int64_t> runs;
    std::map<int, double> counts;
    for (size_t start = 0, end = 0; start < pixels.size(); start = end) {
      while (end < pixels.size() && pixels[end] == pixels[start]) ++end;
      runs.insert(runs.end(), {pixels[start], int64_t(end - start)});
      counts[pixels[start]] += end - start;
    }
    Json classes = Json::array();
    for (const auto& [id, count] : counts) {
      classes.push_back(stage.named(id));
      classes.back()["share"] = count / pixels.size();
    }
    return {{"size", mask.GetTensorTypeAndShapeInfo().GetShape()}, {"runs", runs}, {"classes", classes}};
  }

  static Json of_boxes(const std::vector<Box>& boxes) {
    Json all = Json::array();
    for (const Box& box : boxes) {
      all.push_back({{"points", Json::array()}, {"score", box.score}});
      for (const cv::Point& point : box.points) all.back()["points"].push_back({point.x, point.y});
      if (box.text) all.back()["text"] = *box.text;
    }
    return {{"boxes", all}};
  }

  Ort::Env env_{ORT_LOGGING_LEVEL_FATAL, "p2o"};  // errors come as exceptions
  std::map<std::string, Stage> stages_;
  Json chain_;
};

}  // namespace p2o
