#!/bin/bash
# The runbook's own commands, with its quotes and line breaks mended, and a compiler added.
set -e
sudo apt-get update
sudo apt-get install -y cmake ninja-build git curl pkg-config build-essential
curl -sL -o /tmp/cuda-keyring.deb https://developer.download.nvidia.com/compute/cuda/repos/ubuntu2404/x86_64/cuda-keyring_1.1-1_all.deb
sudo dpkg -i /tmp/cuda-keyring.deb
sudo apt-get update
sudo apt-get install -y cuda-toolkit-12-8
sudo apt-get install -y ffmpeg libavformat-dev libavcodec-dev libavutil-dev libswscale-dev libswresample-dev
sudo apt-get install -y libcurl4-openssl-dev
mkdir -p ~/ninfer_models/cutlass-extract
curl -sL -o ~/ninfer_models/cutlass.tar.gz https://codeload.github.com/nvidia/cutlass/tar.gz/refs/tags/v4.4.2
tar -xzf ~/ninfer_models/cutlass.tar.gz -C ~/ninfer_models/cutlass-extract
curl -C - -sL -o ~/ninfer_models/qwen3_8_27b_nvfp4.ninfer "https://hf-mirror.com/neroued/Qwen3.8-27B-nvfp4-NInfer/resolve/${REVISION:-main}/qwen3_8_27b_nvfp4.ninfer"
cd ~ && git clone --depth 1 https://github.com/plus1998/NInfer-V100-Duo.git
cd ~/NInfer-V100-Duo
cmake -S . -B build-v100-duo -G Ninja -DCMAKE_BUILD_TYPE=Release \
    -DCMAKE_CUDA_COMPILER=/usr/local/cuda-12.8/bin/nvcc -DCMAKE_CUDA_ARCHITECTURES=70 \
    -DBUILD_TESTING=OFF -DNINFER_BUILD_BENCHMARKS=OFF \
    -DFETCHCONTENT_SOURCE_DIR_CUTLASS=~/ninfer_models/cutlass-extract/cutlass-4.4.2
cd build-v100-duo
ninja ninfer ninfer-serve -j "${JOBS:-8}"
sudo tee /etc/systemd/system/ninfer.service >/dev/null <<"UNIT"
[Unit]
Description=NInfer V100 Duo - Qwen3.8-27B-nvfp4 engine server
After=network.target

[Service]
Type=simple
User=ocadmin
WorkingDirectory=/home/ocadmin/NInfer-V100-Duo
ExecStart=/home/ocadmin/NInfer-V100-Duo/build-v100-duo/apps/ninfer-serve /home/ocadmin/ninfer_models/qwen3_8_27b_nvfp4.ninfer --tp 2 --devices 0,1 --host 0.0.0.0 --port 8080 --max-context 8192
Restart=on-failure
RestartSec=10
StandardOutput=append:/home/ocadmin/ninfer_serve.log
StandardError=append:/home/ocadmin/ninfer_serve.log

[Install]
WantedBy=multi-user.target
UNIT
sudo systemctl daemon-reload
sudo systemctl enable ninfer.service
sudo systemctl start ninfer.service
curl -s --retry 20 --retry-connrefused --retry-delay 1 http://127.0.0.1:8080/v1/models
