from .logits import predict_logits as predict_logits
