"""The family of an ONNX model, from the operators of its graph."""

from typing import Any

from .families import BOOSTED, FOREST, LINEAR, MACHINE, NETWORK, SEVERAL, TREE, TREES, UNKNOWN

_WEIGHTED = {"MatMul", "Gemm", "MatMulInteger", "QLinearMatMul", "FusedGemm", "FusedMatMul"}
_LAYERS = {"Conv", "ConvTranspose", "ConvInteger", "QLinearConv", "LSTM", "GRU", "RNN", "Attention"}
_ACTIVATIONS = {"Relu", "LeakyRelu", "PRelu", "Elu", "Selu", "Gelu", "Erf", "Tanh", "Sigmoid", "Softplus"}
_OTHER_LEARNERS = {"Scan", "Loop", "If", "TopK", "CDist", "ReduceLogSumExp"}
"""Nearest neighbours, naive Bayes and their like have no operator of their own, and are built of these."""
_BESIDE_A_LINE = {
    *("Identity", "Constant", "Cast", "Concat", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Gather"),
    *("Slice", "Add", "Sub", "Mul", "Div", "Neg", "Min", "Max", "Clip", "Sigmoid", "Softmax", "ArgMax"),
    *("Scaler", "Imputer", "OneHotEncoder", "LabelEncoder", "ArrayFeatureExtractor", "Normalizer", "ZipMap"),
}


def family_of(model: Any) -> list[str]:
    """As `families.of_estimator` would name the model that was exported, as far as the file tells."""
    nodes = list(model.graph.node)
    operators = [node.op_type for node in nodes]
    found = [*filter(None, map(_learner, nodes))]
    if len(found) > 1:  # the members of an ensemble, or the folds of a calibration
        found = [SEVERAL, *(TREES if each == TREE else each for each in found)]
    if _LAYERS.intersection(operators) or _has_a_hidden_layer(nodes):
        found.append(NETWORK)
    elif not found:
        rest = [each for each in operators if each not in _BESIDE_A_LINE]
        found.append(LINEAR if len(rest) == 1 and rest[0] in _WEIGHTED else UNKNOWN)
    if NETWORK not in found and (model.functions or _OTHER_LEARNERS.intersection(operators)):
        found.append(UNKNOWN)
    return sorted(set(found))


def _learner(node: Any) -> str | None:
    if not node.op_type.startswith("TreeEnsemble"):
        kind = node.op_type.removesuffix("Classifier").removesuffix("Regressor")
        return {"Linear": LINEAR, "SVM": MACHINE}.get(kind)
    settings = {each.name: each for each in node.attribute}
    linked = "post_transform" in settings and settings["post_transform"].s not in (b"", b"NONE")
    if linked or ("base_values" in settings and any(settings["base_values"].floats)):
        return BOOSTED
    if "nodes_treeids" in settings and len(set(settings["nodes_treeids"].ints)) == 1:
        return TREE
    return FOREST if node.op_type == "TreeEnsembleClassifier" else TREES


def _has_a_hidden_layer(nodes: list[Any]) -> bool:
    """Whether weights, an activation and more weights follow each other. Nodes are in the order of use."""
    stages, passed = (_WEIGHTED, _ACTIVATIONS, _WEIGHTED), dict[str, int]()
    for node in nodes:
        count = max((passed.get(name, 0) for name in node.input), default=0)
        if (count := count + (node.op_type in stages[count])) == len(stages):
            return True
        passed |= dict.fromkeys(node.output, count)
    return False
