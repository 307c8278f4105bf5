"""The metrics in plain loops, straight from their definitions."""

from statistics import mean


def iou(a, b):
    width = max(min(a[2], b[2]) - max(a[0], b[0]) + 1, 0)
    height = max(min(a[3], b[3]) - max(a[1], b[1]) + 1, 0)
    areas = sum((box[2] - box[0] + 1) * (box[3] - box[1] + 1) for box in (a, b))
    return width * height / (areas - width * height)


def ranking(guess, constraint, keep=lambda s, o: True, weighted=True):
    pairs = {}
    for pair, scores in zip(guess["pairs"], guess["predicate_scores"], strict=True):
        pairs[pair] = list(map(max, scores, pairs.get(pair, scores)))
    candidates = []
    for (s, o), scores in pairs.items():
        predicates = range(1, len(scores))
        weight = guess["label_scores"][s] * guess["label_scores"][o] if weighted else 1
        for p in [max(predicates, key=scores.__getitem__)] if constraint else predicates:
            if keep(s, o):
                candidates.append((weight * scores[p], (s, o, p)))
    return [triplet for _, triplet in sorted(candidates, key=lambda item: -item[0])]


def outcomes(guess, truth, k, constraint, standard):
    """Return (triplet, whether it was found) for each annotation."""

    def near(i, j):
        if not standard and guess["boxes"] == truth["boxes"]:
            return i == j
        return iou(truth["boxes"][i], guess["boxes"][j]) >= 0.5

    def same(i, j):
        return near(i, j) and truth["labels"][i] == guess["labels"][j]

    def annotated(a, b):
        return any(near(s, a) and near(o, b) for s, o, _ in truth["relations"])

    top = (ranking(guess, constraint) if standard else ranking(guess, False, annotated, False))[:k]
    return [
        (
            (truth["labels"][s], p, truth["labels"][o]),
            any(p == q and same(s, a) and same(o, b) for a, b, q in top),
        )
        for s, o, p in truth["relations"]
    ]


def metrics(images, num_predicates, zero_shot, ks, protocol):
    standard = protocol == "standard"

    def recall(groups, wanted):
        hits = [[hit for triplet, hit in group if wanted(triplet)] for group in groups]
        shares = [sum(group) / len(group) for group in hits if group]
        return mean(shares) if shares else None

    result = {"protocol": protocol}
    for prefix, constraint in (("", True), ("ng-", False)):
        for k in ks:
            groups = [outcomes(guess, truth, k, constraint, standard) for guess, truth in images]
            groups = groups if standard else [[item for group in groups for item in group]]
            each = [recall(groups, lambda t, p=p: t[1] == p + 1) for p in range(num_predicates)]
            r = recall(groups, lambda _: True)
            m = mean(value or 0 for value in each if standard or value is not None)
            values = {"R": r, "mR": m, "F": 2 * r * m / (r + m) if r else 0}
            values["zR"] = recall(groups, zero_shot.__contains__)
            result |= {f"{prefix}{name}@{k}": v for name, v in values.items() if v is not None}
    return result
