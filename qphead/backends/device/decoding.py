"""From the counts in a job folder to the layer's outputs, with no device and no circuits."""

import math

import numpy as np

from qphead.backends.counts import Counts
from qphead.backends.device.folder import JobFolder
from qphead.backends.device.mitigation import Estimates, decode
from qphead.backends.device.records import Manifest


def estimates_of(folder: JobFolder, manifest: Manifest) -> Estimates:
    """Join the counts of all jobs and decode them, if they are those of exactly the work asked."""
    experiments = folder.experiments(with_circuits=False)
    pubs = [pub for experiment in experiments for pub in experiment.pubs]
    parts = [[Counts.from_histograms(np.zeros((0, 0), dtype=int))] for _ in pubs]
    done = [0] * len(pubs)
    with folder.reading():
        for job, record in enumerate(manifest.jobs):
            sizes = [(stop - start) * len(pubs[k].tiles) for k, start, stop in record.sections]
            found = folder.counts(job, sizes)
            for (k, start, stop), counts in zip(record.sections, found, strict=True):
                if start != done[k] or not record.attempts:
                    raise ValueError(f"job {job} does not continue the work before it")
                parts[k].append(counts.renumbered(start * len(pubs[k].tiles)))
                done[k] = stop
        if done != [pub.rounds for pub in pubs]:
            raise ValueError("the jobs do not cover the work")
        size = math.prod(manifest.request.shape)
        rows = size // experiments[0].coefficients.shape[1]
        estimates = decode(experiments, [Counts.join(each) for each in parts], rows)
        if estimates.values.size != size:
            raise ValueError(f"the work gives no result of shape {manifest.request.shape}")
    return estimates
