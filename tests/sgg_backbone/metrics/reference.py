"""The metrics in plain loops, straight from their definitions."""

from itertools import product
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


def union(a, b):
    return min(a[0], b[0]), min(a[1], b[1]), max(a[2], b[2]), max(a[3], b[3])


def predicate_ranking(guess, truth, constraint):
    """Rank each annotation's best predicate, or all predicates of each annotated pair."""

    def own(i):
        if guess["boxes"] == truth["boxes"]:
            return i
        overlaps = {
            j: iou(truth["boxes"][i], box)
            for j, box in enumerate(guess["boxes"])
            if guess["labels"][j] == truth["labels"][i] and iou(truth["boxes"][i], box) >= 0.5
        }
        return max(overlaps, key=overlaps.get, default=None)

    wanted, candidates = [(own(s), own(o)) for s, o, _ in truth["relations"]], []
    for pair in dict.fromkeys(guess["pairs"]):
        rows = [
            r for p, r in zip(guess["pairs"], guess["predicate_scores"], strict=True) if p == pair
        ]
        real = [max(column) for column in zip(*rows, strict=True)][1:]
        options = [(v / (sum(real) or 1), (*pair, p)) for p, v in enumerate(real, 1)]
        if constraint:
            candidates += [max(options, key=lambda item: item[0])] * wanted.count(pair)
        elif pair in wanted:
            candidates += options
    return [triplet for _, triplet in sorted(candidates, key=lambda item: -item[0])]


def one_to_one(top, guess, truth, annotations, phrase):
    """Count the guesses that find a free annotation, of which each takes the closest."""
    free = list(annotations)
    for a, b, q in top:
        best, chosen = 0, None
        for s, o, p in free:
            ours, theirs = [guess["boxes"][i] for i in (a, b)], [truth["boxes"][i] for i in (s, o)]
            overlap = iou(union(*ours), union(*theirs)) if phrase else min(map(iou, ours, theirs))
            same = [guess["labels"][a], q, guess["labels"][b]] == triplet_of(truth, (s, o, p))
            if same and overlap >= 0.5 and overlap > best:
                best, chosen = overlap, (s, o, p)
        if chosen:
            free.remove(chosen)
    return len(annotations) - len(free)


def triplet_of(truth, relation):
    return [truth["labels"][relation[0]], relation[2], truth["labels"][relation[1]]]


def vrd_metrics(images, zero_shot, ks, task):
    """A subset's recall matches the guesses anew, with the other annotations taken away."""

    def recall(wanted, k, constraint, phrase):
        hits = total = 0
        for guess, truth in images:
            kept = [r for r in truth["relations"] if wanted(tuple(triplet_of(truth, r)))]
            if task == "predcls":
                top = predicate_ranking(guess, truth, constraint)
            else:
                top = ranking(guess, constraint)
            hits, total = hits + one_to_one(top[:k], guess, truth, kept, phrase), total + len(kept)
        return hits / total if total else None

    def detected(guess, truth, i, labelled):
        return any(
            iou(truth["boxes"][i], box) >= 0.5 and (label == truth["labels"][i] or not labelled)
            for box, label in zip(guess["boxes"], guess["labels"], strict=True)
        )

    result = {"protocol": "vrd"}
    for phrase, constraint, k in product({False, task != "predcls"}, (True, False), ks):
        how, prefix = (k, constraint, phrase), "phrase-" * phrase + "ng-" * (not constraint)
        each = [recall(lambda t, p=p: t[1] == p, *how) for p in (1, 2, 3)]
        r, m = recall(lambda _: True, *how), mean(value for value in each if value is not None)
        values = {"R": r, "mR": m, "F": 2 * r * m / (r + m) if r else 0}
        values["zR"] = recall(zero_shot.__contains__, *how)
        result |= {f"{prefix}{name}@{k}": v for name, v in values.items() if v is not None}
    if task == "sgdet":
        for key, labelled in (("boxes_detected", False), ("boxes_and_labels_detected", True)):
            result[key] = mean(
                detected(guess, truth, s, labelled) and detected(guess, truth, o, labelled)
                for guess, truth in images
                for s, o, _ in truth["relations"]
            )
    return result
