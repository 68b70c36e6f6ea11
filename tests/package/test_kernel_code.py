"""What ptxas makes of a kernel with a site. No GPU is needed."""

import os
import re
import struct
from pathlib import Path

import pytest

from support.commands import nvcc, run
from support.processes import ROOT

MOST_BYTES = 3 * 1024
FORMS = [
    'GPULOG_COUNT("n", v > 0)',
    'GPULOG_REGION("r", n)',
    'GPULOG_OBSERVE("v", v)',
    'GPULOG_INFO("{} {} {} {}", i, v, n, 2 * v)',
    'if (v < 0) GPULOG_WARN("{} {}", i, v)',
    'GPULOG_GRID(info, "{}", n)',
    'GPULOG_STREAM(info) << "row " << i << " has " << v',
    'GPULOG_INFO("{} {}", v, "a literal with forty-two bytes of its text")',
    'GPULOG_CHECK(v > 0, "{} {}", i, v)',
    "GPULOG_CHECK_FINITE(v)",
    'GPULOG_FIRST_N(info, n, "{}", v)',
    'GPULOG_EVERY_N(info, 100, "{}", v)',
    'GPULOG_ASSERT(v > 0, "{}", v)',
    'GPULOG_EVERY_N(info, n, "{}", v)',
    'GPULOG_CHECK_FINITE(gpulog::array(y, n), "{}", i)',
    'GPULOG_INFO("{}", text)',
    'GPULOG_INFO("{}", gpulog::array(y, n))',
    'GPULOG_INFO("{}", gpulog::array(y, n, 4, 64))',
    "GPULOG_CHECK_FINITE(gpulog::array(*reinterpret_cast<const float(*)[32][32]>(y)))",
    'GPULOG_SPAN("s")',
    'GPULOG_WAIT("{}", n)',
]
YIELD = 0x7946  # The first bytes of that instruction.
PARAMETERS = "(float* y, int n, const char* text)"
BODY = "unsigned i = blockIdx.x * 256 + threadIdx.x; float v = 2 * y[i]; SITE; y[i] = v;"
SPECIALISED = f"""
  if (threadIdx.x < 128) {{ asm volatile("setmaxnreg.dec.sync.aligned.u32 24;"); {BODY} }}
  else {{ asm volatile("setmaxnreg.inc.sync.aligned.u32 232;"); y[threadIdx.x] = 0; }}"""


def compile_cuda(path, code, *options):
    (path / "t.cu").write_text("#include <gpulog/gpulog.hpp>\n" + code)
    common = ["-std=c++17", "-gencode=arch=compute_90a,code=sm_90a", "-Xptxas", "-v", f"-I{ROOT}/lib/include", "-cubin"]
    return run(nvcc(), *common, *options, "t.cu", cwd=path)


def compile_forms(path, *options, bounds="", body=BODY):
    """A kernel for each form, and a last one with none."""
    kernel = 'extern "C" __global__ void {} k{}{} {{ {} }}\n'
    sites = enumerate([*FORMS, ""])
    code = "".join(kernel.format(bounds, i, PARAMETERS, body.replace("SITE", site)) for i, site in sites)
    return compile_cuda(path, code, *options)


def machine_code(cubin):
    """Of each function."""
    elf = cubin.read_bytes()
    table, size, count, names = struct.unpack_from("<Q10xHHH", elf, 0x28)
    sections = [struct.unpack_from("<I20xQQ", elf, table + i * size) for i in range(count)]
    named = {elf[sections[names][1] + name :].split(b"\0", 1)[0].decode(): elf[at : at + n] for name, at, n in sections}
    return {name.removeprefix(".text."): code for name, code in named.items() if name.startswith(".text.")}


def code_bytes(cubin):
    return {name: len(code) for name, code in machine_code(cubin).items()}


def notices(printed):
    return re.findall(r".*(?:warning|Performance Loss|ignored).*", printed)


@pytest.mark.parametrize("options", [[], ["-rdc=true"]], ids=str)
def test_a_small_kernel_gets_no_stack_no_call_few_registers_and_little_code(tmp_path, options):
    printed = compile_forms(tmp_path, *options)
    used = re.findall(r"entry function 'k(\d+)'.*?(\d+) bytes stack frame.*?Used (\d+) registers", printed, re.DOTALL)
    sizes = code_bytes(tmp_path / "t.cubin")
    assert len(used) == len(sizes) == len(FORMS) + 1
    for number, stack, registers in used:
        form = [*FORMS, ""][int(number)]
        added = sizes[f"k{number}"] - sizes[f"k{len(FORMS)}"]
        assert int(stack) == 0 and added <= MOST_BYTES, (form, stack, added)
        assert int(registers) <= 32, form
    assert notices(printed) == []


@pytest.mark.parametrize("options", [["-rdc=true"], ["-G"]], ids=str)
def test_every_form_compiles_under_the_tightest_launch_bounds(tmp_path, options):
    assert notices(compile_forms(tmp_path, *options, bounds="__launch_bounds__(1024, 2)")) == []


def test_no_form_asks_for_local_memory_in_a_loop(tmp_path):
    """In a large kernel, ptxas would not get rid of it."""
    compile_forms(tmp_path, "--keep", body=f"for (int turn = 0; turn < n; ++turn) {{ {BODY} __syncthreads(); }}")
    assert ".local" not in (tmp_path / "t.ptx").read_text()


def test_no_form_yields(tmp_path):
    """That would split its warp, and take the loop around it off the uniform registers."""

    def yielding():
        kernels = machine_code(tmp_path / "t.cubin").items()
        return [name for name, code in kernels if (YIELD,) in struct.iter_unpack("<H14x", code)]

    compile_cuda(tmp_path, 'extern "C" __global__ void polls(int* x) { while (atomicAdd(x + threadIdx.x, 1) < 9) {} }')
    assert yielding() == ["polls"]
    compile_forms(tmp_path)
    assert [FORMS[int(name[1:])] for name in yielding() if "ASSERT" not in FORMS[int(name[1:])]] == []


def test_every_form_compiles_in_a_warp_group_with_24_registers(tmp_path):
    """Not with -rdc, under which ptxas ignores setmaxnreg even in a kernel without a site."""
    assert notices(compile_forms(tmp_path, bounds="__launch_bounds__(384, 1)", body=SPECIALISED)) == []


def test_a_fragment_stays_in_registers_and_one_check_of_it_is_small(tmp_path):
    code = """
    #include <mma.h>
    #include <array>
    extern "C" __global__ void k(float* x) {
      float fragment[32];
      _Pragma("unroll") for (int i = 0; i < 32; ++i) fragment[i] = 2 * x[i * 128 + threadIdx.x];
      GPULOG_CHECK_FINITE(gpulog::array(fragment));
      _Pragma("unroll") for (int i = 0; i < 32; ++i) x[i * 128 + threadIdx.x] = fragment[i];
    }
    extern "C" __global__ void matrix(const float* x) {
      nvcuda::wmma::fragment<nvcuda::wmma::accumulator, 16, 16, 16, float> fragment;
      nvcuda::wmma::load_matrix_sync(fragment, x, 16, nvcuda::wmma::mem_row_major);
      GPULOG_INFO("{} {}", gpulog::array(fragment), gpulog::array(std::array<float, 2>{x[0], x[1]}));
    }"""
    printed = compile_cuda(tmp_path, code, "--expt-relaxed-constexpr")
    assert re.findall(r"(\d+) bytes stack frame", printed) == ["0", "0"]
    assert code_bytes(tmp_path / "t.cubin")["k"] < 12_000


def test_halves_work_without_the_conversions_that_pytorch_turns_off(tmp_path):
    code = """
    #include <cuda_bf16.h>
    #include <cuda_fp16.h>
    template <class T> __global__ void k(const T* x) {
      GPULOG_CHECK_FINITE(x[0], "{}", gpulog::array(x, 8));
      if constexpr (sizeof(T) == 2) GPULOG_OBSERVE("x", x[0]);
    }
    template __global__ void k(const __half*);
    template __global__ void k(const __nv_bfloat16*);
    __global__ void pairs(__half2 a, __nv_bfloat162 b) { GPULOG_CHECK_FINITE(a, "{}", b); }"""
    names = ["HALF_OPERATORS", "HALF_CONVERSIONS", "BFLOAT16_CONVERSIONS", "HALF2_OPERATORS"]
    assert notices(compile_cuda(tmp_path, code, *(f"-D__CUDA_NO_{name}__" for name in names))) == []


@pytest.mark.skipif("CUTLASS_DIR" not in os.environ, reason="CUTLASS_DIR does not name a copy of CUTLASS")
def test_the_types_of_cute_and_cutlass_have_the_right_signatures(tmp_path):
    signatures = {
        "cutlass::half_t{}": "f",
        "cutlass::float_e4m3_t{}": "f",
        "cutlass::Array<cutlass::bfloat16_t, 4>{}": "4f",
        "cutlass::MatrixCoord{}": "2i",
        "size(Shape<_4, _2>{})": "i",
        "make_coord(1, make_coord(2U, _3{}))": "(i(Ii))",
        "make_layout(make_shape(1, _4{}))": "{shape stride:(ii)(ii)}",
        "make_tensor<float>(Shape<_2, _3>{})": "2x3f",
        "make_tensor(make_gmem_ptr(x), make_shape(n, n))": "*x*d",
        "make_tensor(make_gmem_ptr(x), n)": "*d",
    }
    code = "#include <cutlass/matrix_coord.h>\n#include <gpulog/cute.hpp>\nusing namespace cute;\n"
    sites = "".join(f'GPULOG_INFO("{{}}", {value});' for value in signatures)
    include = Path(os.environ["CUTLASS_DIR"]) / "include"
    code += f"__global__ void k(const double* x, int n) {{ {sites} }}"
    assert notices(compile_cuda(tmp_path, code, "--expt-relaxed-constexpr", f"-I{include}")) == []
    found = re.findall(rb"\0\{\}\0([^\0]*)\0", (tmp_path / "t.cubin").read_bytes())
    assert sorted(each.decode() for each in found) == sorted(signatures.values())
