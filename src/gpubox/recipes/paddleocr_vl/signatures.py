"""What FastDeploy's log lines mean."""

from gpubox.api import BAD_FLAGS_FIX, LogFormat, Rank, Signature, noise, ranked, symptom

# fmt: off
SIGNATURES = [
    *ranked(
        Rank.LIBRARY,
        Signature(r"No module named '?(paddle|fastdeploy)\b", "this interpreter lacks Paddle or FastDeploy", "{inv} packages"),
        Signature(r"No module named '?(?P<module>\w+)", "the server imports {module}, which its Python lacks", "add its package to python.requirements, or install it into python.interpreter if that is set"),
        Signature(r"PageAttentionWithKVCacheArguments", "this FastDeploy needs a newer CoreX SDK", "set fastdeploy.version to an older one"),
    ),
    noise(r"No such process", "clean-up after the worker had already gone"),
    noise(r"process just got forked", "a notice from the tokenizer library"),
    Signature(r"block_size must be 16", "the block size must be 16 on an Iluvatar card, and FastDeploy's default is 64", "pass --block-size 16, as the paddleocr-vl recipe does"),
    Signature(r"is not allowed to exceed", "--max-num-seqs is too high", "lower serve.max_num_seqs to 256 or less"),
    Signature(r"should be larger ?than", "the batch and length limits contradict each other", "correct serve.max_num_batched_tokens, serve.max_model_len or serve.max_num_seqs"),
    Signature(r"already in use", "a port is taken", "free it, or change serve.port, serve.metrics_port or serve.queue_port"),
    Signature(r"Iluvatar does not support", "a feature is switched on that this card lacks", BAD_FLAGS_FIX),
    Signature(r"unrecognized arguments", "the engine does not accept a flag", BAD_FLAGS_FIX),
    Signature(r"image_features is None|shape mismatch: value tensor", "a known FastDeploy bug: image features and image tokens differ", "try another fastdeploy.version"),
    symptom(r"Failed to launch worker processes|Worker process has died", "the worker failed, and only its own log says why", "give `doctor --log` the log folder, which holds workerlog.0"),
]
# fmt: on

LOG_FORMAT = LogFormat(
    SIGNATURES, starts="Waiting for worker processes|Using ixinfer MHA backend", landmarks=["Using ixinfer MHA backend"]
)
