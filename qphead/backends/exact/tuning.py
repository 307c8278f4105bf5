"""The constants that decide the exact backend's speed and memory, but never its results.

They were measured on a processor with AVX-512 and 1 MiB of L2 cache for each core.
"""

# The compiler.

# A constant matrix on more qubits stays dense, and the plan then runs in PyTorch.
MAX_DECOMPOSED_QUBITS = 5
# Light cones are tried from this width on, and used if they cost this many times less. Costs count
# operations times amplitudes, plus something for each cone and for each distinct shape.
MIN_LIGHT_CONE_QUBITS, LIGHT_CONE_MARGIN = 10, 4
LIGHT_CONE_COST, LIGHT_CONE_SHAPE_COST = 2**10, 2**15

# The kernels. An element is one vector of real parts and one of imaginary parts.

# Rotations in one pass, at most 3. Their amplitudes and gradients just fit in 32 vector registers.
ROTATIONS_IN_A_PASS = 3
# Up to this width a vector holds one amplitude of many samples, and above it many of one sample.
MAX_BATCHED_QUBITS = 9
# From this width on, the second layout also serves a batch that would leave most lanes empty.
MIN_SPLIT_QUBITS = 7
# A state of up to this many bytes is worked on whole. With its gradient it fits the L2 cache.
WHOLE_BYTES = 2**19
# A larger one is worked on in blocks of this size, gathered from runs of at least this size.
BLOCK_BYTES, RUN_BYTES = 2**18, 2**9
# What an entry of a table costs, in passes over one element: phases, and sums of probabilities.
PHASE_ENTRY_COST, SUM_ENTRY_COST = 5.0, 4.0
# A table that the batch shares is taken to serve this many vectors of samples.
SHARED_TABLE_USES = 32
# Past this many index bits, a table no longer stays in the cache, and a pass costs this much.
CACHED_TABLE_BITS, LARGE_TABLE_COST = 10, 3.0
# A further thread is used for each this many passes over an element, about 0.1 ms of work.
WORK_FOR_A_THREAD = 60_000
# From this size on, threads share the blocks of one state where there are too few states.
SHARED_STATE_BYTES = 2**21
# Final states are kept for the backward pass up to this size, if they took this many passes.
KEPT_BYTES, PASSES_WORTH_KEEPING = 2**28, 8
# glibc reuses freed memory up to the first size. Up to the second, the kernels do so themselves.
REUSED_BYTES = 31 * 2**20, 2**28 + 2**20

# The PyTorch executor.

# Rotations on this many neighbouring qubits become one matrix.
QUBITS_IN_A_MATRIX = 4
# A linear map with at most this many entries is held as a plain matrix.
DENSE_ENTRIES = 2**15
# Amplitudes that are evolved or sampled together: what fits a CPU's cache, or keeps a GPU busy.
CPU_CHUNK, GPU_CHUNK = 2**18, 2**25
