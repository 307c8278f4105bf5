"""From the counts in a job folder to the layer's outputs, with no device."""

import math
from contextlib import suppress

import numpy as np

from qphead.backends.aer import exact_terms
from qphead.backends.device.compile.router import measured_wires
from qphead.backends.device.compile.workload import Experiment
from qphead.backends.device.jobs.folder import DamagedFolderError, JobFolder
from qphead.backends.device.jobs.records import Job, Manifest, Sampling
from qphead.backends.device.noise.mitigation import (
    MIRRORED_SHARES,
    RANDOM_SHARES,
    Estimates,
    decode,
)
from qphead.backends.gate_level.counts import Counts, num_bits
from qphead.backends.gate_level.settings import MAX_JOINT_QUBITS, term_qubits
from qphead.circuits.rewrite.qubits import light_cones


def estimates_of(folder: JobFolder, manifest: Manifest) -> Estimates:
    """Join and decode the counts of all jobs. Raise unless they cover the submission exactly."""
    experiments = folder.experiments(with_circuits=False)
    if manifest.format_version == 1:
        # Counts must stay readable even if the QPY file is not. Wrong references then show as
        # a weak signal and wide error bars.
        with suppress(DamagedFolderError, FileNotFoundError), folder.reading():
            experiments = list(map(_with_true_references, folder.experiments(with_circuits=True)))
    pubs = [pub for experiment in experiments for pub in experiment.pubs]
    parts = [[Counts.from_histograms(np.zeros((0, 0), dtype=int))] for _ in pubs]
    done = [0] * len(pubs)
    with folder.reading():
        bits = [num_bits(each.masks) for each in experiments for _ in each.pubs]
        for job, record in enumerate(manifest.jobs):
            sizes = [
                ((stop - start) * len(pubs[k].tiles), bits[k]) for k, start, stop in record.sections
            ]
            found = folder.counts(job, sizes, _shots(record, manifest.request.sampling))
            for (k, start, stop), counts in zip(record.sections, found, strict=True):
                if start != done[k] or not record.attempts:
                    raise ValueError(f"job {job} does not continue the work before it")
                parts[k].append(counts.renumbered(start * len(pubs[k].tiles)))
                done[k] = stop
        if done != [pub.rounds for pub in pubs]:
            raise ValueError("the jobs do not cover the work")
        size = math.prod(manifest.request.shape)
        rows = size // experiments[0].coefficients.shape[1]
        shares = MIRRORED_SHARES if manifest.format_version > 2 else RANDOM_SHARES
        estimates = decode(experiments, [Counts.join(each) for each in parts], rows, shares)
        if estimates.values.size != size:
            raise ValueError(f"the work gives no result of shape {manifest.request.shape}")
    return estimates


def _shots(job: Job, sampling: Sampling) -> int:
    """Return the shots of each circuit. Twirling rounds them up, as the job's executions record."""
    if not sampling.twirling:
        return sampling.shots
    return job.executions // sum(stop - start for _, start, stop in job.sections)


def _with_true_references(experiment: Experiment) -> Experiment:
    """Simulate the reference circuits again. Format 1 may hold the values of the wrong qubits."""
    reference = experiment.reference
    if not reference.rounds:
        return experiment
    circuit, angles = reference.circuits[0], np.concatenate(reference.angles)
    supports = term_qubits(experiment.masks, measured_wires(circuit))
    exact = exact_terms(light_cones(circuit, supports, MAX_JOINT_QUBITS), angles)
    return experiment._replace(exact=exact.reshape(experiment.exact.shape))
