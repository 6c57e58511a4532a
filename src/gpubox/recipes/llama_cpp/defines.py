"""What CMake is told, on every host and on those that need more."""

from gpubox.api import Platform

DEFINES = {
    "CMAKE_BUILD_TYPE": "Release",
    # One file, which needs nothing of this very processor, nor libraries that only this box may have.
    **dict.fromkeys(["BUILD_SHARED_LIBS", "GGML_NATIVE", "GGML_CUDA_NCCL", "LLAMA_OPENSSL"], "OFF"),
    # The chat page would be downloaded in the middle of the build.
    **dict.fromkeys(["LLAMA_BUILD_UI", "LLAMA_USE_PREBUILT_UI", "LLAMA_BUILD_TESTS", "LLAMA_BUILD_EXAMPLES"], "OFF"),
}
# The instructions that llama.cpp uses unless it is told not to, by their flags in /proc/cpuinfo.
INSTRUCTIONS = {
    "sse4_2": "GGML_SSE42",
    "avx": "GGML_AVX",
    "f16c": "GGML_F16C",
    "avx2": "GGML_AVX2",
    "bmi2": "GGML_BMI2",
    "fma": "GGML_FMA",
}


def defines_for(platform: Platform) -> dict[str, str]:
    defines = {option: "OFF" for flag, option in INSTRUCTIONS.items() if flag not in platform.cpu_flags}
    # From CUDA 12.8 it compresses its kernels with zstd, which a driver before 550 cannot load.
    if platform.cuda >= [12, 8] and 0 < platform.driver < 550:
        defines["GGML_CUDA_COMPRESSION_MODE"] = "none"
    return defines
