// Checks models against their golden samples, and times them. `p2o-opt bench --binary` runs it with --json.
#include <chrono>
#include <cstdlib>
#include <memory>
#include <random>
#include <sstream>

#include "model.h"

#ifndef _WIN32
#include <sys/utsname.h>
#include <unistd.h>
#endif

const char* const usage = R"(usage: run_model [OPTION]... MODEL SAMPLE.tensors [[OPTION]... MODEL SAMPLE.tensors]...
For the model that follows:
  --threads N         default 1; 0 lets onnxruntime choose
  --provider NAME     cpu (the default), XNNPACK, QNN, CoreML, OpenVINO or WebGPU
  --option KEY=VALUE  for the provider
  --profile           write onnxruntime's profile, which says which provider ran each node
For all models, which are timed turn by turn:
  --seconds S         for each model; default 1
  --runs N            time exactly this many runs instead
  --warmup N          default 3
  --timeout S         give up after this long
  --json              print every figure as JSON
)";

using Clock = std::chrono::steady_clock;

double ms_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

struct Case {
  std::string path, samples_path;
  Settings settings;
  std::vector<Sample> samples = {};
  std::unique_ptr<Model> model = nullptr;
  double load_ms = 0, first_ms = 0;
  std::vector<double> times = {};

  double time_ms(size_t turn) {
    const auto start = Clock::now();
    model->run(samples[turn % samples.size()]);
    return ms_since(start);
  }
};

struct Job {
  std::vector<Case> cases;
  double seconds = 1;
  int runs = -1, warmup = 3, timeout = 0;
  bool json = false;
};

template <typename Number>
Number parse_number(const std::string& text) {
  Number number;
  std::istringstream stream(text);
  if (!(stream >> number) || !stream.eof() || number < 0) throw std::invalid_argument(text + " is no count or time");
  return number;
}

Job parse_arguments(const std::vector<std::string>& words) {
  Job job;
  Settings settings;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    const auto next = [&]() -> const std::string& {
      if (++i == words.size()) throw std::invalid_argument("something must follow " + word);
      return words[i];
    };
    if (word == "--threads") settings.threads = parse_number<int>(next());
    else if (word == "--provider") settings.provider = next();
    else if (word == "--profile") settings.profile = true;
    else if (word == "--seconds") job.seconds = parse_number<double>(next());
    else if (word == "--runs") job.runs = parse_number<int>(next());
    else if (word == "--warmup") job.warmup = parse_number<int>(next());
    else if (word == "--timeout") job.timeout = parse_number<int>(next());
    else if (word == "--json") job.json = true;
    else if (word == "--option") {
      const std::string& option = next();
      const size_t equals = option.find('=');
      if (equals == std::string::npos) throw std::invalid_argument(option + " is not KEY=VALUE");
      settings.provider_options[option.substr(0, equals)] = option.substr(equals + 1);
    } else if (word.rfind("--", 0) == 0) {
      throw std::invalid_argument("there is no option " + word);
    } else {
      job.cases.push_back({word, next(), settings});
      settings = {};
    }
  }
  if (job.cases.empty()) throw std::invalid_argument("give a model and its sample");
  if (words.back() != job.cases.back().samples_path) throw std::invalid_argument("options go before the model");
  return job;
}

// The cases take turns in a shuffled order, so that the machine's noise falls on all alike.
void race(Job& job) {
  const int min_runs = 10, max_runs = 20000;
  std::vector<Case*> order;
  for (Case& each : job.cases) {
    const size_t warmup = job.warmup ? std::max<size_t>(job.warmup, each.samples.size()) : 0;
    for (size_t turn = 0; turn < warmup; ++turn) each.time_ms(turn);
    order.push_back(&each);
  }
  std::mt19937 random;
  const auto start = Clock::now();
  for (int turn = 0; turn < (job.runs < 0 ? max_runs : job.runs); ++turn) {
    if (job.runs < 0 && turn >= min_runs && ms_since(start) > 1000 * job.seconds * order.size()) break;
    std::shuffle(order.begin(), order.end(), random);
    for (Case* each : order) each->times.push_back(each->time_ms(turn));
  }
}

// In bytes, or "null" where there is no /proc.
std::string peak_memory() {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.rfind("VmHWM:", 0) == 0) return std::to_string(1024 * std::stoll(line.substr(6)));
  }
  return "null";
}

void print_json(Job& job, const std::string& idle_bytes) {
#ifdef _WIN32
  const std::string os = "Windows", machine = std::getenv("PROCESSOR_ARCHITECTURE");
#else
  utsname host;
  uname(&host);
  const std::string os = host.sysname, machine = host.machine;
#endif
  std::ostringstream out;
  out << R"({"value": {"system": {"python": "", "os": )" << std::quoted(os) << R"(, "machine": )"
      << std::quoted(machine) << R"(, "cores": )" << std::thread::hardware_concurrency() << R"(, "onnxruntime": )"
      << std::quoted(OrtGetApiBase()->GetVersionString()) << R"(}, "idle_bytes": )" << idle_bytes
      << R"(, "peak_bytes": )" << peak_memory() << R"(, "cases": [)";
  for (Case& each : job.cases) {
    out << (&each == &job.cases[0] ? "" : ", ") << R"({"load_ms": )" << each.load_ms << R"(, "first_ms": )"
        << each.first_ms << R"(, "times": [)";
    for (size_t i = 0; i < each.times.size(); ++i) out << (i ? ", " : "") << each.times[i];
    out << "]";
    if (each.settings.profile) out << R"(, "profile": )" << std::ifstream(each.model->end_profiling()).rdbuf();
    out << "}";
  }
  std::cout << "\np2o-opt answer: " << out.str() << "]}}\n";
}

void print_times(Case& each) {
  std::sort(each.times.begin(), each.times.end());
  std::cout << each.path << ": load " << each.load_ms << " ms, first run " << each.first_ms << " ms";
  if (const size_t runs = each.times.size()) {
    std::cout << ", median " << each.times[runs / 2] << " ms of " << runs << " runs";
  }
  if (each.settings.profile) std::cout << ", profile in " << each.model->end_profiling();
  std::cout << "\n";
}

bool run(Job& job, const Ort::Env& env) {
  for (Case& each : job.cases) each.samples = read_samples(each.samples_path);
  const std::string idle_bytes = peak_memory();
  bool all_pass = true;
  for (Case& each : job.cases) {
    const auto start = Clock::now();
    each.model = std::make_unique<Model>(env, each.path, each.settings);
    each.load_ms = ms_since(start);
    each.first_ms = each.time_ms(0);
    for (const Sample& sample : each.samples) all_pass = each.model->check(sample) && all_pass;
  }
  race(job);
  if (job.json) print_json(job, idle_bytes);
  else std::for_each(job.cases.begin(), job.cases.end(), print_times);
  return all_pass;
}

int main(int argc, char** argv) {
  Job job;
  try {
    job = parse_arguments({argv + 1, argv + argc});
  } catch (const std::invalid_argument& error) {
    std::cerr << usage << "run_model: " << error.what() << "\n";
    return 2;
  }
#ifndef _WIN32
  setenv("ORT_DISABLE_TELEMETRY", "1", 0);
  alarm(job.timeout);  // a board stops by itself if the link to it is lost
#endif
  if (!OrtGetApiBase()->GetApi(ORT_API_VERSION)) {
    std::cerr << "FAIL  onnxruntime's library is older than the headers that this was built with\n";
    return 1;
  }
  Ort::Env env(ORT_LOGGING_LEVEL_FATAL, "run_model");  // errors come as exceptions
  env.DisableTelemetryEvents();
  std::cout << std::setprecision(3);
  int status = 0;
  try {
    status = run(job, env) ? 0 : 1;
  } catch (const std::exception& error) {
    std::string message = error.what();
    std::replace_if(message.begin(), message.end(), [](unsigned char c) { return c < ' '; }, ' ');
    if (job.json) std::cout << "\np2o-opt answer: {\"failure\": " << std::quoted(message) << "}\n";
    else std::cerr << "FAIL  " << message << "\n";
    status = job.json ? 0 : 1;
  }
  job.cases.clear();  // sessions end before their environment
  return status;
}
