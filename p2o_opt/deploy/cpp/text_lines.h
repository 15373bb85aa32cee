// Lines of text, cut from their photo and read the right way up. It follows inference/ocr/.
#pragma once

#include <array>
#include <numeric>

#include "text_boxes.h"

namespace p2o {

struct Character {
  std::string text;
  double score, place;  // in pixels of the input's width
};

struct Reading {
  std::string text;
  double score;
  size_t length;
};

inline std::vector<Character> characters(Stage& recognizer, const cv::Mat& line) {
  const Outputs out = recognizer(line);
  const auto scores = numbers<double>(out.tensors[1]), places = numbers<double>(out.tensors[2]);
  std::vector<Character> found;
  for (size_t i = 0; i < scores.size(); ++i) {
    found.push_back({out.tensors[0].GetStringTensorElement(i), scores[i], places[i] * out.input.width});
  }
  return found;
}

// The pieces overlap. One hands over to the next in the widest gap between the characters near its end.
inline std::vector<Character> in_pieces(Stage& recognizer, const cv::Mat& line, int longest) {
  const Json& constants = recognizer.about["pieces"];
  const int context = std::min(constants["context"].get<int>() * line.rows, longest / 8), frame = constants["frame"];
  std::vector<Character> read;
  int start = 0;
  for (double cut = 0;; start = (int(cut) - 2 * context) / frame * frame) {
    const int end = start + longest;
    std::vector<double> places{double(end - 3 * context)}, gaps;
    for (Character each : characters(recognizer, line.colRange(start, std::min(end, line.cols)))) {
      if ((each.place += start) < cut) continue;
      read.push_back(each);
      if (places[0] < each.place && each.place < end - context) places.push_back(each.place);
    }
    if (end >= line.cols) return read;
    places.push_back(end - context);
    std::adjacent_difference(places.begin(), places.end(), std::back_inserter(gaps));
    const size_t widest = std::max_element(gaps.begin() + 1, gaps.end()) - gaps.begin();
    cut = (places[widest - 1] + places[widest]) / 2;
    while (!read.empty() && read.back().place >= cut) read.pop_back();
  }
}

inline Reading read_line(Stage& recognizer, const cv::Mat& line, double squeeze = 1) {
  const Json& about = recognizer.about;
  std::vector<Character> found;
  bool is_whole = true;
  if (about.contains("pieces")) {
    const int height = about["line"]["height"], usual = about["line"]["usual"], most = about["line"]["most"];
    const double width = double(height) * line.cols / line.rows,
                 least = about["pieces"]["unsqueezed"].get<double>() * height;
    const bool is_squeezed = squeeze < 1 && most > usual && width > least;
    is_whole = !is_squeezed && width * about["pieces"]["tolerated"].get<double>() <= most;
    const cv::Size size(cvRound(is_squeezed ? std::max(width * squeeze, least) : width), height);
    if (!is_whole) found = in_pieces(recognizer, resized(line, size), most);
  }
  if (is_whole) found = characters(recognizer, line);
  Reading reading{"", 0, found.size()};
  for (const Character& each : found) {
    reading.text += each.text;
    reading.score += each.score / found.size();
  }
  return reading;
}

inline cv::Mat turned(const cv::Mat& picture, int turns) {
  if (turns % 4 == 0) return picture;
  cv::Mat result;
  cv::rotate(picture, result,
             std::array{cv::ROTATE_90_COUNTERCLOCKWISE, cv::ROTATE_180, cv::ROTATE_90_CLOCKWISE}[turns % 4 - 1]);
  return result;
}

// The inside of a box. Vertical text is laid on its side, which counts as one of the box's turns.
inline cv::Mat crop_box(const cv::Mat& photo, Box& box, double tall) {
  Corners c(box.points.begin(), box.points.end());
  const auto side = [&](int i) { return cv::norm(c[i] - c[(i + 1) % 4]); };
  const int width = int(std::max({side(0), side(2), 1.0})), height = int(std::max({side(1), side(3), 1.0}));
  const cv::Rect near = (cv::boundingRect(c) - cv::Point(2, 2) + cv::Size(4, 4)) & cv::Rect({}, photo.size());
  for (auto& point : c) point -= cv::Point2f(near.tl());
  const Corners flat{cv::Point(0, 0), cv::Point(width, 0), cv::Point(width, height), cv::Point(0, height)};
  cv::Mat_<cv::Point2f> grid(height, width);
  for (int i = 0; i < height * width; ++i) grid(i / width, i % width) = cv::Point(i % width, i / width);
  cv::Mat places, whole, fraction, line;
  cv::perspectiveTransform(grid, places, cv::getPerspectiveTransform(flat, c));
  cv::convertMaps(places, cv::noArray(), whole, fraction, CV_16SC2);
  cv::remap(photo(near), line, whole, fraction, cv::INTER_CUBIC, cv::BORDER_REPLICATE);
  box.turns = height >= tall * width;
  return turned(line, box.turns);
}

inline bool is_blank(std::string text) {
  for (const std::string space : {"\xe3\x80\x80", "\xc2\xa0"}) {
    for (size_t at; (at = text.find(space)) != std::string::npos;) text.erase(at, space.size());
  }
  return text.find_first_not_of(" \t") == std::string::npos;
}

// The classifier only proposes: where it doubts a line's direction, the surer of two readings stays.
inline std::vector<Box> read_boxes(const cv::Mat& photo, std::vector<Box> boxes, Stage* classifier, Stage& recognizer,
                                   const Json& chain) {
  const auto looks_turned = [&](const cv::Mat& line) {
    if (!classifier) return false;
    const Outputs out = (*classifier)(line);
    return numbers<int>(out.tensors[0]).at(0) == 1 &&
           numbers<double>(out.tensors[1])[0] > chain["cls_thresh"].get<double>();
  };
  std::vector<std::pair<Box, cv::Mat>> lines;
  for (Box& box : boxes) {
    const cv::Mat crop = crop_box(photo, box, chain["tall"]);
    lines.emplace_back(box, crop);
  }
  const auto slimness = [](const auto& line) { return double(line.second.rows) / line.second.cols; };
  std::stable_sort(lines.begin(), lines.end(), [&](auto& a, auto& b) { return slimness(a) < slimness(b); });
  std::vector<bool> votes;
  while (votes.size() < std::min(lines.size(), chain["voters"].get<size_t>())) {
    votes.push_back(looks_turned(lines[votes.size()].second));
  }
  const int page = std::count(votes.begin(), votes.end(), true) >= chain["majority"].get<int>() ? 2 : 0;

  boxes.clear();
  int counts[4] = {};
  for (size_t i = 0; i < lines.size(); ++i) {
    const cv::Mat& crop = lines[i].second;
    Reading best = read_line(recognizer, turned(crop, page), chain["squeeze"]);
    const bool is_sure = best.score >= chain["sure"].get<double>();
    std::vector<int> others;
    if (i < votes.size() ? votes[i] != bool(page) || (votes[i] && !is_sure)
                         : !is_sure && looks_turned(turned(crop, page))) {
      others.push_back(page + 2);
    }
    Box box = lines[i].first;
    if (box.turns && !(is_sure && best.length > 1)) others.push_back(page + 3);  // a lone digit is tall too
    int turns = page;
    for (const int other : others) {
      const Reading reading = read_line(recognizer, turned(crop, other), chain["squeeze"]);
      if (reading.score > best.score) std::tie(best, turns) = std::pair(reading, other);
    }
    if (is_blank(best.text) || best.score < chain["drop_score"].get<double>()) continue;
    boxes.push_back({box.points, best.score, best.text});
    ++counts[(box.turns + turns) % 4];
  }
  return in_reading_order(boxes, int(std::max_element(counts, counts + 4) - counts));
}

}  // namespace p2o
