// Boxes around text, from a map of probabilities. It follows inference/decoders/text_detection.py.
#pragma once

#include "stage.h"

namespace p2o {

using Corners = std::vector<cv::Point2f>;
using Outline = std::vector<cv::Point>;

struct Box {
  Outline points;  // clockwise from the top left
  double score;
  std::optional<std::string> text = {};
  int turns = 0;  // how many quarter turns against the clock it took to read
};

inline Corners corners_of(const cv::RotatedRect& rectangle) {
  Corners corners(4);
  rectangle.points(corners.data());
  return corners;
}

template <typename Points>
float least_side(const Points& points) {
  const cv::Size2f size = cv::minAreaRect(points).size;
  return std::min(size.width, size.height);
}

inline std::vector<Outline> outlines(const cv::Mat& mask, int mode) {
  std::vector<Outline> found;
  cv::findContours(mask, found, mode, cv::CHAIN_APPROX_SIMPLE);
  return found;
}

inline double mean_within(const cv::Mat& heatmap, const Corners& outline) {
  cv::Point2f low = outline[0], high = low;
  for (const auto& point : outline) {
    low = {std::min(low.x, point.x), std::min(low.y, point.y)};
    high = {std::max(high.x, point.x), std::max(high.y, point.y)};
  }
  const auto within = [&](int x, int y) {
    return cv::Point(std::clamp(x, 0, heatmap.cols - 1), std::clamp(y, 0, heatmap.rows - 1));
  };
  const cv::Rect window(within(cvFloor(low.x), cvFloor(low.y)),
                        within(cvCeil(high.x), cvCeil(high.y)) + cv::Point(1, 1));
  Outline moved;
  for (const auto& point : outline)
    moved.emplace_back(int(double(point.x) - window.x), int(double(point.y) - window.y));
  cv::Mat inside = cv::Mat::zeros(window.size(), CV_8U);
  cv::fillPoly(inside, std::vector<Outline>{moved}, 1);
  return cv::mean(heatmap(window), inside)[0];
}

// DB learns shrunken regions, so each grows on all sides. Its corners are rounded as Clipper's are in PaddleOCR.
inline Corners unclipped(const Corners& corners, double ratio) {
  const double tolerance = 0.25, distance = cv::contourArea(corners) * ratio / cv::arcLength(corners, true);
  const double chord = 2 * std::acos(1 - tolerance / std::max(distance, tolerance));
  const auto at = [&](int i) { return cv::Point2d(std::trunc(corners[i % 4].x), std::trunc(corners[i % 4].y)); };
  const auto outwards = [&](int i) { return std::atan2(-(at(i + 1).x - at(i).x), at(i + 1).y - at(i).y); };
  Outline outline;
  for (int i = 0; i < 4; ++i) {
    const double start = outwards(i + 3), end = outwards(i), turn = end - start + (end < start ? 2 * CV_PI : 0);
    const int chords = std::max(cvRound(turn / chord), 1);
    for (int step = 0; step <= chords; ++step) {
      const double angle = step < chords ? start + chord * step : end;
      outline.push_back(at(i) + distance * cv::Point2d(std::cos(angle), std::sin(angle)));
    }
  }
  return corners_of(cv::minAreaRect(outline));
}

inline Corners clockwise(Corners c) {
  std::stable_sort(c.begin(), c.end(), [](auto a, auto b) { return a.x < b.x; });
  const int left = c[1].y < c[0].y, right = c[3].y < c[2].y;
  return {c[left], c[2 + right], c[3 - right], c[1 - left]};
}

// From top to bottom, and from left to right among boxes that start within half a line of the same height.
inline std::vector<Box> in_reading_order(const std::vector<Box>& boxes, int turns = 0) {
  struct Placed {
    int y, x, height;
    const Box* box;
  };
  std::vector<Placed> places;
  for (const Box& box : boxes) {
    Outline p = box.points;
    for (int turn = 0; turn < turns; ++turn) {
      for (auto& point : p) point = {point.y, -point.x};
    }
    std::sort(p.begin(), p.end(), [](auto a, auto b) { return std::pair(a.x, a.y) < std::pair(b.x, b.y); });
    const cv::Point top = p[p[1].y < p[0].y];
    places.push_back({top.y, top.x, std::abs(p[1].y - p[0].y), &box});
  }
  std::stable_sort(places.begin(), places.end(),
                   [](auto a, auto b) { return std::pair(a.y, a.x) < std::pair(b.y, b.x); });
  for (size_t next = 1; next < places.size(); ++next) {
    for (size_t i = next; i > 0; --i) {
      Placed &earlier = places[i - 1], &later = places[i];
      if (2 * (later.y - earlier.y) >= std::min(later.height, earlier.height) || earlier.x <= later.x) break;
      std::swap(earlier, later);
    }
  }
  std::vector<Box> ordered;
  for (const Placed& each : places) ordered.push_back(*each.box);
  return ordered;
}

// A pixel of the photo is at `pixel * scale + offset` in the map.
inline std::vector<Box> text_boxes(const cv::Mat& heatmap, const Json& settings, cv::Size photo,
                                   cv::Point2d scale = {1, 1}, cv::Point2d offset = {}) {
  const int least = 3;
  cv::Mat mask = heatmap > settings["thresh"].get<float>();
  if (settings["use_dilation"]) cv::dilate(mask, mask, cv::Mat::ones(2, 2, CV_8U));
  std::vector<Box> boxes;
  for (const Outline& contour : outlines(mask, cv::RETR_LIST)) {
    if (least_side(contour) < least) continue;
    const Corners corners = corners_of(cv::minAreaRect(contour));
    const Corners grown = clockwise(unclipped(corners, settings["unclip_ratio"]));
    Box box{{},
            mean_within(heatmap, settings["score_mode"] == "fast" ? corners : Corners(contour.begin(), contour.end()))};
    if (box.score < settings["box_thresh"].get<double>() || least_side(grown) < least + 2) continue;
    for (const auto& point : grown) {
      box.points.emplace_back(std::clamp(cvRound((point.x - offset.x) / scale.x), 0, photo.width - 1),
                              std::clamp(cvRound((point.y - offset.y) / scale.y), 0, photo.height - 1));
    }
    if (least_side(box.points) >= least + 1) boxes.push_back(box);
  }
  return in_reading_order(boxes);
}

}  // namespace p2o
