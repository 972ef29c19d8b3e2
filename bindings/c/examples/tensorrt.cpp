// Runs a TensorRT engine on the tensors of one topic, and has it write its outputs straight into loans.
// It needs TensorRT 8.5 or later, and an engine with one input, as `trtexec --onnx=... --saveEngine=...` makes it.
// Usage: tensorrt ENGINE INPUT_URL OUTPUT_URL
#include <NvInfer.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <fstream>
#include <iostream>
#include <iterator>
#include <zerolane.hpp>

namespace {

struct Logger : nvinfer1::ILogger {
    void log(Severity severity, const char *text) noexcept override {
        if (severity <= Severity::kWARNING) std::cerr << text << '\n';
    }
};

void require(bool condition, const std::string &otherwise) {
    if (!condition) throw std::runtime_error(otherwise);
}

std::string dtype_of(const nvinfer1::ICudaEngine &engine, const char *name) {
    require(engine.getTensorFormat(name) == nvinfer1::TensorFormat::kLINEAR, std::string(name) + " is not row-major");
    switch (engine.getTensorDataType(name)) {
        case nvinfer1::DataType::kFLOAT: return "float32";
        case nvinfer1::DataType::kHALF: return "float16";
        case nvinfer1::DataType::kINT32: return "int32";
        case nvinfer1::DataType::kINT8: return "int8";
        case nvinfer1::DataType::kUINT8: return "uint8";
        default: throw std::runtime_error(std::string(name) + " has a type that this example does not know");
    }
}

// TensorRT takes a bare address, so anything but the dense tensor that it expects would be misread.
nvinfer1::Dims checked_shape(const zl_tensor &tensor, const std::string &dtype) {
    nvinfer1::Dims dims{};
    dims.nbDims = static_cast<int32_t>(tensor.ndim);
    size_t step = 1;
    for (size_t axis = tensor.ndim; axis-- > 0; step *= tensor.shape[axis]) {
        require(tensor.shape[axis] == 1 || static_cast<size_t>(tensor.strides[axis]) == step, "the input is not dense");
        dims.d[axis] = static_cast<int32_t>(tensor.shape[axis]);
    }
    require(tensor.offset == 0 && dtype == tensor.dtype, "the engine takes " + dtype + " with no offset");
    return dims;
}

}  // namespace

int main(int count, char **arguments) try {
    require(count == 4, "usage: tensorrt ENGINE INPUT_URL OUTPUT_URL");
    std::ifstream file(arguments[1], std::ios::binary);
    std::vector<char> plan{std::istreambuf_iterator<char>(file), {}};
    Logger logger;
    std::unique_ptr<nvinfer1::IRuntime> runtime(nvinfer1::createInferRuntime(logger));
    require(runtime && !plan.empty(), "cannot start TensorRT, or read the engine");
    std::unique_ptr<nvinfer1::ICudaEngine> engine(runtime->deserializeCudaEngine(plan.data(), plan.size()));
    require(engine != nullptr, "cannot load the engine");
    std::unique_ptr<nvinfer1::IExecutionContext> context(engine->createExecutionContext());
    cudaStream_t raw;
    require(context && cudaStreamCreateWithFlags(&raw, cudaStreamNonBlocking) == cudaSuccess, "cannot use the GPU");
    const zerolane::Stream stream(raw);

    std::vector<const char *> inputs, outputs;
    for (int32_t index = 0; index < engine->getNbIOTensors(); index++) {
        const char *name = engine->getIOTensorName(index);
        (engine->getTensorIOMode(name) == nvinfer1::TensorIOMode::kINPUT ? inputs : outputs).push_back(name);
    }
    require(inputs.size() == 1, "the engine has to have one input");

    zerolane::Subscriber tensors(arguments[2], "Tensor");
    zerolane::Publisher results(arguments[3], "Tensor");
    for (;;) {
        zerolane::Sample sample = tensors.recv();
        const nvinfer1::Dims given = checked_shape(sample.message().tensor, dtype_of(*engine, inputs[0]));
        require(context->setInputShape(inputs[0], given), "the engine does not take that shape");
        // Payloads are aligned to 256 bytes, as TensorRT needs. It does not write to an input.
        require(context->setTensorAddress(inputs[0], const_cast<uint8_t *>(sample.data(stream))), "cannot set the input");

        std::vector<zerolane::Loan> loans;
        for (const char *name : outputs) {
            const nvinfer1::Dims dims = context->getTensorShape(name);
            require(dims.nbDims >= 0 && std::all_of(dims.d, dims.d + dims.nbDims, [](auto size) { return size >= 0; }),
                    std::string("the shape of ") + name + " depends on the data");
            const std::vector<size_t> shape(dims.d, dims.d + dims.nbDims);
            zerolane::Message message = zerolane::tensor(shape, dtype_of(*engine, name).c_str());
            std::string(name).copy(message.tensor.name, sizeof message.tensor.name - 1);
            zerolane::Loan &loan = loans.emplace_back(results.loan(message, stream));
            loan.set_frame_id(sample.header().frame_id);
            loan.set_time_meas(sample.header().time_meas);
            require(context->setTensorAddress(name, loan.data()), "cannot set an output");
        }
        require(context->enqueueV3(raw), "the engine did not run");
        // Nothing here waits. Readers get the outputs, and the input's slot goes back, when the stream is done.
        for (zerolane::Loan &loan : loans) loan.publish();
    }
} catch (const std::exception &error) {
    std::cerr << "tensorrt: " << error.what() << '\n';
    return 1;
}
