// Where a photo's text is. It follows inference/ocr/search.py, whose constants come in the detector's "search".
#pragma once

#include "text_boxes.h"

namespace p2o {

class TextSearch {
 public:
  explicit TextSearch(Stage& detector)
      : detector_(detector), about_(detector.about), fixed_(about_["fixed"][1], about_["fixed"][0]) {}

  std::vector<Box> operator()(const cv::Mat& photo) {
    const Json& limit = about_["limit"];
    cv::Mat heatmap;
    if (!limit.is_null() && limit["op"] == "FitText") {
      heatmap = searched(photo);
    } else if (!limit.is_null() && limit["kind"] == "min" && std::max(photo.rows, photo.cols) > limit["max_side"]) {
      heatmap = look(photo, 1);
    } else {
      return at_once(photo);
    }
    const cv::Point2d scale(double(heatmap.cols) / photo.cols, double(heatmap.rows) / photo.rows);
    return text_boxes(heatmap, about_["settings"], photo.size(), scale);
  }

 private:
  double constant(const char* name) const { return about_["search"][name]; }
  int multiple(int side) const { return cvCeil(side / constant("stride")) * int(constant("stride")); }

  std::vector<Box> at_once(const cv::Mat& photo) {
    cv::Mat picture = photo;
    cv::Point2d sized(1, 1);
    if (!about_["limit"].is_null()) {
      if (fixed_.empty() && photo.rows + photo.cols < 64) {
        const int below = std::max(32 - photo.rows, 0), beside = std::max(32 - photo.cols, 0);
        cv::copyMakeBorder(photo, picture, 0, below, 0, beside, cv::BORDER_CONSTANT | cv::BORDER_ISOLATED);
      }
      const cv::Size size = fixed_.empty() ? limited(picture.size()) : fixed_;
      sized = {double(size.width) / picture.cols, double(size.height) / picture.rows};
      picture = resized(picture, size);
    }
    const Outputs out = detector_(picture);
    const cv::Mat heatmap = plane(out.tensors[0], CV_32F);
    const double x = double(heatmap.cols) / out.input.width, y = double(heatmap.rows) / out.input.height;
    const cv::Point2d scale(sized.x * out.scale.x * x, sized.y * out.scale.y * y);
    return text_boxes(heatmap, about_["settings"], photo.size(), scale, {out.offset.x * x, out.offset.y * y});
  }

  cv::Size limited(cv::Size size) const {
    const Json& step = about_["limit"];
    const double limit = step["limit"], most = step["max_side"];
    const auto scale = [&](double by) { size = {int(size.width * by), int(size.height * by)}; };
    const auto longer = [&] { return std::max(size.width, size.height); };
    if (step["kind"] == "min") scale(std::max(limit / std::min(size.width, size.height), 1.0));
    else scale(step["kind"] == "max" ? std::min(limit / longer(), 1.0) : limit / longer());
    if (longer() > most) scale(most / longer());
    return {std::max(cvRound(size.width / 32.0), 1) * 32, std::max(cvRound(size.height / 32.0), 1) * 32};
  }

  // The detector first sees the photo shrunk, and then looks more closely where it found something thin or faint.
  cv::Mat searched(cv::Mat photo) {
    const bool is_small = photo.total() < constant("least_pixels");
    const Json& kind = about_["search"][is_small || is_paper(photo) ? "on_paper" : "in_a_scene"];
    const std::vector<double> scales = is_small ? std::vector{0.5, 1.0} : scales_for(double(photo.total()), kind[0]);
    if (is_small) photo = resized(photo, photo.size() * 2);
    cv::Mat heatmap = look(photo, scales[0]), fine = strokes(photo);
    for (size_t i = 1; i < scales.size(); ++i) {
      cv::Mat settled = cv::Mat::zeros(heatmap.size(), CV_8U);
      auto windows = doubts(heatmap, fine, kind[1], constant("thick") / scales[i - 1], settled);
      while (windows.size() > 1 && (fixed_.width || fixed_.height)) {  // the smallest would cost a whole tile
        windows[0] |= windows.back();
        windows.pop_back();
      }
      for (cv::Rect window : windows) {
        window &= cv::Rect({}, heatmap.size());
        cv::Mat part = heatmap(window);
        part.setTo(0, settled(window) == 0);
        cv::max(look(photo(window), scales[i]), part, part);
      }
    }
    return heatmap;
  }

  bool is_paper(const cv::Mat& photo) const {
    std::vector<int> tones;
    for (int y = 0; y < photo.rows; y += 16) {
      for (int x = 0; x < photo.cols; x += 16) tones.push_back(photo.at<cv::Vec3b>(y, x)[1]);
    }
    std::sort(tones.begin(), tones.end());
    const double median = (tones[(tones.size() - 1) / 2] + tones[tones.size() / 2]) / 2.0,
                 near = constant("paper_tones");
    const auto count =
        std::count_if(tones.begin(), tones.end(), [&](int tone) { return std::abs(tone - median) < near; });
    return double(count) / tones.size() > constant("paper_share");
  }

  std::vector<double> scales_for(double pixels, double usual) const {
    const double least = std::sqrt(constant("least_pixels") / pixels),
                 most = std::sqrt(constant("most_pixels") / pixels);
    const double first = std::min(std::max(usual, least), most), last = std::max(std::min(2 * first, most), 1.0);
    const int steps = cvCeil(std::log2(last / first));
    std::vector<double> scales{first};
    for (int i = 1; i <= steps; ++i)
      scales.push_back(i < steps ? first * std::pow(last / first, double(i) / steps) : last);
    return scales;
  }

  cv::Mat morphed(const cv::Mat& picture, int operation, const char* kernel) const {
    cv::Mat result;
    const Json& shape = about_["search"][kernel];
    cv::morphologyEx(picture, result, operation, cv::Mat::ones(shape[0].get<int>(), shape[1].get<int>(), CV_8U));
    return result;
  }

  cv::Mat strokes(const cv::Mat& photo) const {
    cv::Mat grey, both;
    cv::cvtColor(photo, grey, cv::COLOR_BGR2GRAY);
    cv::max(morphed(grey, cv::MORPH_BLACKHAT, "stroke"), morphed(grey, cv::MORPH_TOPHAT, "stroke"), both);
    return both - morphed(morphed(both, cv::MORPH_DILATE, "slant"), cv::MORPH_OPEN, "rule");
  }

  // Where to look again. The lines that are found for good are marked in `settled`, and erased from the strokes.
  std::vector<cv::Rect> doubts(const cv::Mat& heatmap, cv::Mat& fine, double strength, double thick,
                               cv::Mat& settled) const {
    const int cell = int(constant("cell"));
    cv::Mat cells = cv::Mat::zeros((heatmap.rows + cell - 1) / cell, (heatmap.cols + cell - 1) / cell, CV_8U), density;
    for (Outline outline : outlines(heatmap > float(constant("faint")), cv::RETR_EXTERNAL)) {
      cv::RotatedRect around = cv::minAreaRect(outline);
      const float thickness = std::min(around.size.width, around.size.height);
      const bool is_line = thickness >= thick && cv::contourArea(outline) >= constant("solid") * around.size.area();
      if (is_line && mean_within(heatmap, {outline.begin(), outline.end()}) >= constant("sure")) {
        cv::fillPoly(settled, std::vector<Outline>{outline}, 1);
        around.size += cv::Size2f(2 * thickness, 2 * thickness);
        Outline text;
        for (const auto& point : corners_of(around)) text.emplace_back(int(point.x), int(point.y));
        cv::fillConvexPoly(fine, text, 0);
      } else {
        for (auto& point : outline) point = {point.x / cell, point.y / cell};
        cv::fillPoly(cells, std::vector<Outline>{outline}, 1);
      }
    }
    cv::blur(fine, density, {3 * cell, cell}, {cell, 0});
    for (int y = 0; y < cells.rows; ++y) {
      for (int x = 0; x < cells.cols; ++x) cells.at<uchar>(y, x) |= density.at<uchar>(y * cell, x * cell) >= strength;
    }
    return covering(morphed(cells, cv::MORPH_DILATE, "context"), cell);
  }

  // Rectangles that cover the marked cells, and do not touch.
  static std::vector<cv::Rect> covering(cv::Mat cells, int cell) {
    for (cv::Mat labels, stats, centres;;) {
      std::vector<cv::Rect> windows;
      bool are_full = true;
      const int count = cv::connectedComponentsWithStats(cells, labels, stats, centres, 4);
      for (int i = 1; i < count; ++i) {
        const int* s = stats.ptr<int>(i);
        are_full = are_full && s[4] == s[2] * s[3];
        cells(cv::Rect(s[0], s[1], s[2], s[3])) = 1;
        windows.emplace_back(s[0] * cell, s[1] * cell, s[2] * cell, s[3] * cell);
      }
      if (are_full) return windows;
    }
  }

  // The probability of text at each pixel, as the detector sees the picture at `scale`.
  cv::Mat look(const cv::Mat& picture, double scale) {
    if (scale != 1) {
      const cv::Size size(std::max(cvRound(picture.cols * scale), 1), std::max(cvRound(picture.rows * scale), 1));
      return resized(look(resized(picture, size, scale < 0.5 ? cv::INTER_AREA : cv::INTER_LINEAR), 1), picture.size());
    }
    const int stride = int(constant("stride")), most = int(constant("tile_width"));
    const int widest = fixed_.width ? fixed_.width : std::min(multiple(picture.cols), most);
    const int room = int(constant("tile_pixels")) / widest / stride * stride;
    cv::Mat heatmap(picture.size(), CV_32F);
    for (const Span& rows : spans(picture.rows, fixed_.height ? fixed_.height : std::min(room, 2 * most))) {
      for (const Span& columns : spans(picture.cols, widest)) {
        const cv::Mat seen = tile(picture(rows.seen, columns.seen));
        seen(rows.kept - rows.seen.start, columns.kept - columns.seen.start).copyTo(heatmap(rows.kept, columns.kept));
      }
    }
    return heatmap;
  }

  struct Span {
    cv::Range seen, kept;
  };

  std::vector<Span> spans(int length, int longest) const {
    const int overlap = std::min(int(constant("overlap")), longest / 8);
    const int count = length <= longest ? 1 : cvCeil(double(length) / (longest - 2 * overlap));
    std::vector<Span> all;
    for (int64_t i = 0; i < count; ++i) {
      const cv::Range kept(int(length * i / count), int(length * (i + 1) / count));
      all.push_back({{std::max(kept.start - overlap, 0), std::min(kept.end + overlap, length)}, kept});
    }
    return all;
  }

  cv::Mat tile(const cv::Mat& picture) {
    const int height = fixed_.height ? fixed_.height : multiple(picture.rows);
    const int width = fixed_.width ? fixed_.width : multiple(picture.cols),
              edge = cv::BORDER_REPLICATE | cv::BORDER_ISOLATED;
    cv::Mat padded;
    cv::copyMakeBorder(picture, padded, 0, height - picture.rows, 0, width - picture.cols, edge);
    return resized(plane(detector_(padded).tensors[0], CV_32F), padded.size());
  }

  Stage& detector_;
  const Json& about_;
  const cv::Size fixed_;  // of the detector's input; 0 is a dynamic side
};

}  // namespace p2o
