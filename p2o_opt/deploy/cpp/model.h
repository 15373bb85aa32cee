// One model in onnxruntime: how to load it, run it and check it.
#pragma once

#include <onnxruntime_cxx_api.h>

#include <iostream>
#include <thread>
#include <unordered_map>

#include "tensors.h"

struct Settings {
  int threads = 1;               // 0 lets onnxruntime choose
  std::string provider = "cpu";  // or a name that AppendExecutionProvider takes, such as XNNPACK, QNN or CoreML
  std::unordered_map<std::string, std::string> provider_options;
  bool profile = false;
};

inline Ort::SessionOptions session_options(Settings settings) {
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(settings.threads);
  options.AddConfigEntry("session.force_spinning_stop", "1");  // leave the cores idle between runs
  if (settings.profile) options.EnableProfiling(ORT_TSTR("profile"));
  const unsigned threads = settings.threads ? settings.threads : std::thread::hardware_concurrency();
  if (settings.provider == "XNNPACK") {  // it has its own threads, which the session's pool would compete with
    settings.provider_options.emplace("intra_op_num_threads", std::to_string(threads));
    options.SetIntraOpNumThreads(1);
    options.AddConfigEntry("session.intra_op.allow_spinning", "0");
  }
  if (settings.provider == "OpenVINO") settings.provider_options.emplace("num_of_threads", std::to_string(threads));
  if (settings.provider == "QNN") settings.provider_options.emplace("offload_graph_io_quantization", "0");
  if (settings.provider != "cpu") options.AppendExecutionProvider(settings.provider, settings.provider_options);
  return options;
}

inline std::vector<const char*> c_strings(const std::vector<std::string>& strings) {
  std::vector<const char*> pointers;
  for (const auto& text : strings) pointers.push_back(text.c_str());
  return pointers;
}

class Model {
 public:
  Model(const Ort::Env& env, const std::filesystem::path& path, const Settings& settings)
      : session_(env, path.c_str(), session_options(settings)), output_names_(session_.GetOutputCount()) {
#if defined(__x86_64__) || defined(_M_X64)
    // x86's usual kernels overflow on such weights, unless it has VNNI.
    Ort::AllocatorWithDefaultOptions allocator;
    if (session_.GetModelMetadata().LookupCustomMetadataMapAllocated("p2o_opt.8_bit_weights", allocator)) {
      auto options = session_options(settings);
      options.AddConfigEntry("session.x64quantprecision", "1");
      session_ = Ort::Session(env, path.c_str(), options);
    }
#endif
    for (size_t i = 0; i < session_.GetInputCount(); ++i) {
      input_names_.push_back(session_.GetInputNameAllocated(i, Ort::AllocatorWithDefaultOptions()).get());
    }
    for (size_t i = 0; i < output_names_.size(); ++i) {
      output_names_[i] = session_.GetOutputNameAllocated(i, Ort::AllocatorWithDefaultOptions()).get();
    }
  }

  // The outputs, in the model's order.
  std::vector<Ort::Value> run(const Sample& sample) { return run(sample.input_names, sample.inputs); }
  std::vector<Ort::Value> run(const std::vector<Ort::Value>& inputs) { return run(input_names_, inputs); }

  // Prints a line for each output that the sample holds, and says whether all are as they should be.
  bool check(const Sample& sample) {
    if (sample.outputs.empty()) return true;
    const auto outputs = run(sample);
    if (sample.output_names != output_names_) throw std::runtime_error("the sample is of another model's outputs");
    bool all_pass = true;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const auto got = outputs[i].GetTensorTypeAndShapeInfo(), want = sample.outputs[i].GetTensorTypeAndShapeInfo();
      const double tolerance = sample.tolerances[i];
      if (got.GetElementType() != want.GetElementType() || got.GetDimensionsCount() != want.GetDimensionsCount()) {
        std::cout << "FAIL  output " << i << " has another type or rank\n";
        all_pass = false;
      } else if (tolerance < 0) {
        std::cout << "ok    output " << i << " has its type and rank (values not compared)\n";
      } else {
        const double error = relative_error(outputs[i], sample.outputs[i]);
        const bool pass = error <= tolerance;
        std::cout << (pass ? "ok  " : "FAIL") << "  output " << i << " has error " << error << " (limit " << tolerance
                  << ")\n";
        all_pass = all_pass && pass;
      }
    }
    return all_pass;
  }

  // The name of the file with the profile.
  std::string end_profiling() { return session_.EndProfilingAllocated(Ort::AllocatorWithDefaultOptions()).get(); }

 private:
  std::vector<Ort::Value> run(const std::vector<std::string>& names, const std::vector<Ort::Value>& values) {
    if (names.size() != values.size()) throw std::runtime_error("the model takes another number of inputs");
    const auto inputs = c_strings(names), outputs = c_strings(output_names_);
    return session_.Run({}, inputs.data(), values.data(), inputs.size(), outputs.data(), outputs.size());
  }

  Ort::Session session_;
  std::vector<std::string> input_names_, output_names_;
};
