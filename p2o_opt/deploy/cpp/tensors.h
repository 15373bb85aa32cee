// Reads a .tensors file: a model's sample inputs, and the outputs that they should give.
//
//   p2o-opt-tensors 1
//   sample                                        starts a set of inputs
//   input "NAME" TYPE RANK DIMS...                TYPE is ONNX's number for the element type
//   output TOLERANCE "NAME" TYPE RANK DIMS...     with a negative tolerance, only the type and rank must match
//
// A tensor's line is followed by its elements, little-endian and in row-major order, and by a newline.
#pragma once

#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <iomanip>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

struct Sample {
  std::vector<std::string> input_names, output_names;
  std::vector<Ort::Value> inputs, outputs;
  std::vector<double> tolerances;
};

// A float16, which C++17 lacks.
struct Half {
  uint16_t bits;
  explicit operator double() const {
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double size = exponent ? std::ldexp(1024 + fraction, exponent - 25) : std::ldexp(fraction, -24);
    if (exponent == 31) size = fraction ? NAN : INFINITY;
    return bits >> 15 ? -size : size;
  }
};

// Calls `use` with a pointer to the tensor's elements, of their own type.
template <typename Use>
auto with_elements(const Ort::Value& tensor, Use use) {
  const void* data = tensor.GetTensorRawData();
  switch (tensor.GetTensorTypeAndShapeInfo().GetElementType()) {
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT: return use(static_cast<const float*>(data));
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16: return use(static_cast<const Half*>(data));
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE: return use(static_cast<const double*>(data));
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL:
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8: return use(static_cast<const uint8_t*>(data));
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16: return use(static_cast<const uint16_t*>(data));
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32: return use(static_cast<const uint32_t*>(data));
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64: return use(static_cast<const uint64_t*>(data));
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8: return use(static_cast<const int8_t*>(data));
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16: return use(static_cast<const int16_t*>(data));
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32: return use(static_cast<const int32_t*>(data));
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64: return use(static_cast<const int64_t*>(data));
    default: throw std::runtime_error("a tensor has an element type that this example does not read");
  }
}

// The root-mean-square error over the root mean square; for integers, the share of elements that differ.
inline double relative_error(const Ort::Value& got, const Ort::Value& want) {
  const auto about = want.GetTensorTypeAndShapeInfo();
  if (got.GetTensorTypeAndShapeInfo().GetShape() != about.GetShape()) return INFINITY;
  const size_t count = about.GetElementCount();
  if (count == 0) return 0;
  return with_elements(want, [&](auto wanted) -> double {
    const auto actual = static_cast<decltype(wanted)>(got.GetTensorRawData());
    double error = 0, energy = 0, finite = 0;
    if constexpr (std::is_integral_v<std::decay_t<decltype(*wanted)>>) {
      for (size_t i = 0; i < count; ++i) error += actual[i] == wanted[i] ? 0 : 1;
      return error / count;
    }
    for (size_t i = 0; i < count; ++i) {
      const double a = static_cast<double>(actual[i]), w = static_cast<double>(wanted[i]);
      if (std::isfinite(a) && std::isfinite(w)) {
        error += (a - w) * (a - w);
        energy += w * w;
        ++finite;
      } else if (a != w && !(std::isnan(a) && std::isnan(w))) {
        return INFINITY;
      }
    }
    const double floor = 1e-3;  // an output smaller than this is judged as if it were this large
    return std::sqrt(error / std::max(energy, floor * floor * std::max(finite, 1.0)));
  });
}

inline Ort::Value read_tensor(std::istream& file, std::vector<std::string>& names, uintmax_t file_size) {
  std::string name;
  int type = 0;
  size_t rank = 0;
  file >> std::quoted(name) >> type >> rank;
  std::vector<int64_t> shape;
  double count = 1;
  for (int64_t size; shape.size() < rank && file >> size; count *= size) shape.push_back(size);
  if (file.get() != '\n' || count < 0 || count > file_size) throw std::runtime_error("it is damaged");
  auto tensor = Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions(), shape.data(), shape.size(),
                                         static_cast<ONNXTensorElementDataType>(type));
  const size_t element_bytes = with_elements(tensor, [](auto elements) { return sizeof *elements; });
  file.read(static_cast<char*>(tensor.GetTensorMutableRawData()), static_cast<size_t>(count) * element_bytes);
  if (file.get() != '\n') throw std::runtime_error("it is cut short");
  names.push_back(name);
  return tensor;
}

inline std::vector<Sample> read_samples(const std::filesystem::path& path) try {
  const auto file_size = std::filesystem::file_size(path);
  std::ifstream file(path, std::ios::binary);
  std::string word;
  if (!std::getline(file, word) || word != "p2o-opt-tensors 1") throw std::runtime_error("it is not a .tensors file");
  std::vector<Sample> samples;
  while (file >> word) {
    if (word == "sample") {
      samples.emplace_back();
    } else if (word == "input" && !samples.empty()) {
      samples.back().inputs.push_back(read_tensor(file, samples.back().input_names, file_size));
    } else if (word == "output" && !samples.empty()) {
      file >> samples.back().tolerances.emplace_back();
      samples.back().outputs.push_back(read_tensor(file, samples.back().output_names, file_size));
    } else {
      throw std::runtime_error("it is damaged");
    }
  }
  if (samples.empty()) throw std::runtime_error("it holds no sample");
  return samples;
} catch (const std::exception& error) {
  throw std::runtime_error("cannot read " + path.string() + ": " + error.what());
}
