import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter

from qphead.diagnostics import inert_parameters
from qphead.diagnostics.results import Table, with_error


@pytest.mark.parametrize(
    ("value", "stderr", "text"),
    [
        (0.12345, 0.0012, "0.1235 ± 0.0012"),
        (0.12345, 0.0051, "0.123 ± 0.005"),
        (1234.2, 56.0, "1234 ± 56"),
        (-1e-16, 1e-17, "0"),
        (0.69314718, 0.0, "0.69315"),
    ],
)
def test_a_value_is_written_as_precisely_as_it_is_known(value, stderr, text):
    assert with_error(value, stderr) == text


def test_a_wide_table_is_cut_between_columns():
    table = Table.across("title", [(name, {"row": name * 10}) for name in "abc"])
    assert table.parts(80) == [table]
    assert [part.rows for part in table.parts(40)] == [
        (("row", "a" * 10, "b" * 10),),
        (("row", "c" * 10),),
    ]


def test_a_name_stays_text_in_a_notebook():
    circuit = QuantumCircuit(1)
    circuit.rz(Parameter("<b>\x1b[2J"), 0)
    assert "<td>&lt;b&gt;\\x1b[2J</td>" in inert_parameters(circuit)._repr_html_()
