# For a box in mainland China. Name it before your own inventory, which then wins:
#   inv provision --inventory inventories/china.yml --inventory inventories/hosts.yml --host BOX
# 中国大陆网络下的示例。
defaults:
  recipe: ninfer    # --model overrides this, and keeps the mirrors
  network:
    apt_mirror: https://mirrors.tuna.tsinghua.edu.cn/ubuntu   # Debian takes /debian beside it
    pip_mirror: https://mirrors.tuna.tsinghua.edu.cn/pypi/web/simple
    # A prefix for github.com URLs. These are run by strangers: CUTLASS is checked by its hash,
    # and the source only if source.ref is a whole commit id.
    # github_proxy: https://ghfast.top
    # An HTTP proxy for apt, git and downloads, as the box sees it.
    # proxy: http://127.0.0.1:7890
  cuda:
    repository: https://developer.download.nvidia.cn/compute/cuda/repos/{system}/x86_64
    minimal: true   # about 82 MB in place of 3.7 GB (llama-cpp adds cuBLAS, 950 MB); false if the build misses a library
  model:
    # The mirror is a stranger's. For a model with no model.sha256, this trusts it for the hash too.
    endpoints: [https://hf-mirror.com, https://huggingface.co]
