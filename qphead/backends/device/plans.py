"""What running a layer on a device would take, worked out without sending anything."""

import io
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property, partial
from pathlib import Path
from typing import Any, cast

import networkx as nx
import torch
from torch import Tensor

from qphead.arguments import picture_file
from qphead.backends.atomic_write import write_atomically
from qphead.backends.device.compile.chip import chip_graph
from qphead.backends.device.compile.chip_map import picture, text_map
from qphead.backends.device.compile.signal import mean_signal
from qphead.backends.device.compile.tiles import Tile
from qphead.backends.device.forecasts import OPEN_PLAN_SECONDS, Forecast, Forecaster, Goal, Predict
from qphead.backends.gate_level.ladder import LEAST_FIDELITY
from qphead.backends.protocols import HeadLike, LayerLike

_USUAL_SHOTS = (64, 256, 1024, 4096, 16_384)


@dataclass(frozen=True)
class Plan:
    """The cost of one forward pass. Gates and tiles are those of the first measurement setting.

    Attributes:
        signal: The share of an output's size that is expected to survive the noise. Correction
            divides by it, and so magnifies the shot noise.
        least_signal: The same for the weakest term of any setting, on the worst tile in use.
        preparation_fidelity: The least that each state will have without noise: 0.999 where a
            ladder is fitted to the amplitudes, and 1 if the circuits are exact.
        refusal: Why the work would be refused with these options, if it would.
        heads: The head circuits to run: samples times heads.
        settings: The groups of commuting terms, each of which is a circuit of its own.
        heads_per_circuit: How many heads the chip holds side by side.
        tiles: The qubits of each head on the chip. A small batch takes only the best tiles.
        circuits: The full-width circuits to run, calibration included.
        executions: Circuits times shots.
        qpu_seconds: IBM's estimate: 2 s a job, plus each execution's length and repetition delay.
        open_plan_share: That as a share of the 10 minutes that IBM's free plan gives in 28 days.
        chip: The device's qubits and couplers, with their errors.
        coordinates: Each qubit's column and row, if the device gives them.
    """

    backend: str
    num_qubits: int
    two_qubit_gate: str | None
    two_qubit_gates_per_head: int
    depth: int
    signal: float
    least_signal: float
    preparation_fidelity: float
    refusal: str | None
    heads: int
    settings: int
    heads_per_circuit: int
    shots: int
    circuits: int
    calibration_circuits: int
    executions: int
    jobs: int
    qpu_seconds: float
    open_plan_share: float
    tiles: list[Tile]
    chip: nx.Graph = field(repr=False, compare=False)
    coordinates: list[list[int]] | None = field(repr=False, compare=False)
    _forecaster: Forecaster = field(repr=False, compare=False)

    @property
    def forecast_obstacle(self) -> str | None:
        """Why this work has no forecast, if it has none."""
        return self._forecaster.obstacle

    @cached_property
    def forecast(self) -> Forecast | None:
        """The error and agreement to expect at ``shots``. They are simulated when first read."""
        return None if self.forecast_obstacle else self._forecaster.at(self.shots)

    @cached_property
    def forecasts(self) -> list[Forecast]:
        """The same for ``shots`` and for 64, 256, 1,024, 4,096 and 16,384, in rising order."""
        counts = [] if self.forecast_obstacle else sorted({*_USUAL_SHOTS, self.shots})
        return list(map(self._forecaster.at, counts))

    def as_dict(self) -> dict[str, Any]:
        """Return the figures and forecasts, as JSON can hold them."""
        return {each.name: getattr(self, each.name) for each in fields(self) if each.repr} | {
            "forecast": self.forecast and asdict(self.forecast),
            "forecasts": list(map(asdict, self.forecasts)),
            "forecast_obstacle": self.forecast_obstacle,
        }

    def text_map(self) -> str:
        """Return the chip as text, with each tile's number on its qubits."""
        return text_map(self.chip, self.tiles, self.coordinates)

    def draw(self, path: str | Path) -> None:
        """Save a picture of the tiles on the chip, in the format of the path's suffix."""
        path, content = picture_file("path", path), io.BytesIO()
        title = f"{len(self.tiles)} heads side by side on {self.backend}"
        figure = picture(self.chip, self.tiles, self.coordinates, title)
        figure.savefig(content, format=path.suffix[1:], dpi=150)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content.getvalue())


def plan(
    layer: LayerLike | HeadLike,
    x: Tensor | None = None,
    *,
    agreement: float | None = None,
    error: float | None = None,
    predict: Predict | None = None,
) -> Plan:
    """Return the gates, tiles, executions, jobs and QPU seconds that ``layer(x)`` would take.

    For a real device this reads its calibration, which needs an account and costs nothing. With
    ``agreement`` or ``error``, the plan is for the fewest shots that are forecast to reach them,
    instead of the layer's own. Run it with ``layer.with_backend(layer.backend, plan.shots)``.

    Args:
        layer: A ``QuantumLayer`` or a ``QPHead``, on a device.
        x: Its input.
        agreement: The least share of predictions that are to equal the exact backend's.
        error: The largest root mean square error of the circuits' outputs.
        predict: Maps what ``layer(x)`` returns to labels. For a head it defaults to the argmax.

    Raises:
        ValueError: If no number of shots is forecast to reach the goal.
        BudgetError: If reaching it takes more than is left of ``max_qpu_seconds``.
    """
    goal = Goal(agreement, error)
    if not hasattr(layer, "definition") and hasattr(layer, "encode"):
        head = cast(HeadLike, layer)
        layer, x, predict = head.layer, x if x is None else head.encode(x), _of_head(head, predict)
    forecaster = Forecaster(cast(LayerLike, layer), x, predict)
    dispatcher = forecaster.dispatcher
    shots = forecaster.fewest_shots(goal) if agreement or error else dispatcher.sampling.shots
    experiments, jobs = dispatcher.at_shots(forecaster.experiments, shots)
    seconds = sum(job.estimated_seconds for job in jobs)
    executor, first = dispatcher.executor, experiments[0].data
    coupling = [each.name for each in first.circuits[0] if len(each.qubits) == 2]
    circuits = sum(pub.rounds for each in experiments for pub in each.pubs)
    chip, coordinates = chip_graph(executor.backend.target), executor.configured("coords")
    return Plan(
        backend=executor.address.name,
        num_qubits=executor.backend.num_qubits,
        two_qubit_gate=coupling[0] if coupling else None,
        two_qubit_gates_per_head=len(coupling),
        depth=first.circuits[0].depth(),
        signal=mean_signal(experiments[0].signal, experiments[0].masks),
        least_signal=min(float(each.signal.min()) for each in experiments),
        preparation_fidelity=LEAST_FIDELITY if dispatcher.fits_states else 1.0,
        refusal=dispatcher.refusal,
        heads=forecaster.rows,
        settings=len(experiments),
        heads_per_circuit=len(dispatcher.placements[0].tiles),
        shots=shots,
        circuits=circuits,
        calibration_circuits=circuits - sum(each.data.rounds for each in experiments),
        executions=sum(job.executions for job in jobs),
        jobs=len(jobs),
        qpu_seconds=seconds,
        open_plan_share=seconds / OPEN_PLAN_SECONDS,
        tiles=first.tiles,
        chip=chip,
        coordinates=coordinates if len(coordinates or ()) == executor.backend.num_qubits else None,
        _forecaster=forecaster,
    )


def _of_head(head: HeadLike, predict: Predict | None) -> Predict | None:
    """Return the map from the outputs of a head's layer to labels, if its logits give any."""
    # One logit may be a regression as well as a yes or no.
    if predict is None and head.num_classes == 1:
        return None
    return partial(_labels, head, predict or partial(torch.argmax, dim=-1))


def _labels(head: HeadLike, predict: Predict, outputs: Tensor) -> Any:
    return predict(head.decode(outputs))
