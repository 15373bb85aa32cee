// p2o_run: a bundle's answers for photos, as `python run.py PHOTO... --json` prints them.
#include <opencv2/imgcodecs.hpp>

#include "p2o.h"

const char* const usage = "usage: p2o_run BUNDLE PHOTO... [--json] [--profile NAME] [--model NAME] [--threads N]\n";

// Upright BGR bytes. What run.py has rules of its own for is refused, so that the two never disagree.
cv::Mat read_photo(const std::string& path) {
  if (!std::filesystem::is_regular_file(path)) throw std::runtime_error("it is not a file");
  std::ifstream file(path, std::ios::binary);
  const std::string data(std::istreambuf_iterator<char>(file), {});
  if (data.empty()) throw std::runtime_error("it is empty, or cannot be read");
  const cv::Mat bytes(1, int(data.size()), CV_8U, const_cast<char*>(data.data()));
  if (data.rfind("\xff\xd8", 0) == 0) {
    if (data.find("\xff\xd9", data.rfind("\xff\xda")) == std::string::npos) throw std::runtime_error("it is cut short");
  } else if (const cv::Mat stored = cv::imdecode(bytes, cv::IMREAD_UNCHANGED); !stored.empty()) {
    cv::Mat opacity;
    if (stored.channels() == 4) cv::extractChannel(stored, opacity, 3);
    if (stored.depth() != CV_8U || (!opacity.empty() && cv::countNonZero(opacity < 255)) || cv::imcount(path) > 1) {
      throw std::runtime_error("it has transparency, several pages or over 8 bits. Save it plainly, or use run.py");
    }
  }
  cv::Mat photo = cv::imdecode(bytes, cv::IMREAD_COLOR);
  if (photo.empty()) throw std::runtime_error("OpenCV cannot decode it");
  return photo;
}

int main(int argc, char** argv) try {
  std::vector<std::string> paths;
  std::map<std::string, std::string> options{{"--profile", ""}, {"--model", ""}, {"--threads", "0"}};
  bool as_json = false, is_known = true;
  for (int i = 1; i < argc; ++i) {
    const std::string word = argv[i];
    if (word == "--json") as_json = true;
    else if (options.count(word) && i + 1 < argc) options[word] = argv[++i];
    else if (word.rfind("--", 0) == 0) is_known = false;
    else paths.push_back(word);
  }
  const std::string& threads = options["--threads"];
  if (!is_known || paths.size() < 2 || threads.empty() || threads.find_first_not_of("0123456789") < threads.size()) {
    std::cerr << usage;
    return 2;
  }
#ifndef _WIN32
  setenv("ORT_DISABLE_TELEMETRY", "1", 0);
#endif
  p2o::Reader reader(paths[0], {std::stoi(threads), "cpu", {}}, options["--profile"], options["--model"]);
  for (const std::string& warning : reader.warnings) std::cerr << "Warning: " << warning << "\n";
  const auto text = [](const p2o::Json& value) {
    return value.dump(-1, ' ', true, p2o::Json::error_handler_t::replace);
  };
  p2o::Json results = p2o::Json::array(), failures = results;
  for (const std::string& path : std::vector(paths.begin() + 1, paths.end())) {
    try {
      results.push_back(
          {{"photo", path}, {"answer", reader(read_photo(path))}, {"drawing", nullptr}, {"page", nullptr}});
      if (!as_json) std::cout << path << ": " << text(results.back()["answer"]) << std::endl;
    } catch (const std::exception& error) {
      failures.push_back({{"photo", path}, {"error", path + ": " + error.what()}});
      std::cerr << "FAIL  " << path << ": " << error.what() << "\n";
    }
  }
  const p2o::Json report{{"task", reader.task},
                         {"results", results},
                         {"warnings", reader.warnings},
                         {"version", 1},
                         {"failures", failures}};
  if (as_json) std::cout << text(report) << "\n";
  return failures.empty() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "FAIL  " << error.what() << "\n";
  return 1;
}
