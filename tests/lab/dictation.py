"""A plug-in for vLLM that makes a model write the tokens in a request's `dictated`, whatever it would have written."""

from vllm.v1.sample.logits_processor import AdapterLogitsProcessor


class Dictation(AdapterLogitsProcessor):
    def is_argmax_invariant(self):
        return False

    def new_req_logits_processor(self, params):
        tokens = [int(word) for word in (params.extra_args or {}).get("dictated", "").split()]

        def dictate(written, logits):
            logits[tokens[len(written)]] = 1e9
            return logits

        return dictate if tokens else None
