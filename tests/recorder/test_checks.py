"""Shows that the counts are right where they can be worked out by hand, and that each check can fail."""

import contextlib
import ctypes
import io
import tempfile
import unittest
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import budgets
import counts
import disassembly
import steps
from binaries import launch_bounds

FOLDER = steps.PROJECT / "build/release/recorder"
INVALID_VALUE, INVALID_CONFIGURATION = 1, 9
HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE = 1, 2, 3
NCCL_BF16, NCCL_INVALID_ARGUMENT = 9, 4

# An outer loop around a loop that copies and a loop that multiplies, and then three round trips.
LISTING = """\
.text._Z7plantedv:
        /*0000*/                   MOV R1, R0 ;
.L_x_0:
        /*0010*/                   LDG.E R2, desc[UR6][R2.64] ;
        /*0020*/                   STG.E desc[UR6][R2.64], R2 ;
        /*0030*/               @P0 BRA `(.L_x_0) ;
.L_x_1:
        /*0040*/                   LDSM.16.M88.4 R4, [R4] ;
        /*0050*/                   IMAD.MOV.U32 R8, RZ, RZ, R4 ;
        /*0060*/              @!P2 BRA `(.L_x_2) ;
        /*0070*/                   HMMA.16816.F32.BF16 R12, R4, R8, R12 ;
.L_x_2:
        /*0080*/               @P3 MOV R9, R6 ;
        /*0090*/                   MOV R10, R7 ;
        /*00a0*/                   HMMA.16816.F32.BF16 R16, R4.reuse, R10, R16 ;
        /*00b0*/                   IMAD.IADD R7, R1, 0x1, R7 ;
        /*00c0*/              @!P1 BRA P4, `(.L_x_1) ;
        /*00d0*/               @P0 BRA `(.L_x_0) ;
        /*00e0*/                   LDG.E.64 R2, desc[UR6][R2.64] ;
        /*00f0*/                   LDG.E.64 R4, desc[UR6][R4.64] ;
        /*0100*/                   STG.E.64 desc[UR6][R2.64], R2 ;
        /*0110*/                   STG.E.64 desc[UR6][R4.64], R4 ;
        /*0120*/                   LDGSTS.E.BYPASS.128 [R7], desc[UR6][R12.64] ;
        /*0130*/                   STG.E.64 desc[UR6][R4.64], R4 ;
        /*0140*/                   LDG.E.64 R2, desc[UR6][R2.64] ;
        /*0150*/                   STG.E.64 desc[UR6][R2.64], R2 ;
        /*0160*/                   LDG.E.64 R2, desc[UR6][R2.64] ;
        /*0170*/                   STG.E.64 desc[UR6][R2.64], R2 ;
        /*0180*/                   EXIT ;
"""


def outcome(main: Callable[[], int], *arguments: str) -> tuple[int, str]:
    with mock.patch("sys.argv", ["check", *arguments]), contextlib.redirect_stdout(io.StringIO()) as printed:
        return main(), printed.getvalue()


class Disassembly(unittest.TestCase):
    def outcome_with(self, allowed: budgets.Section) -> tuple[int, str]:
        mixes = {"planted": disassembly.mix_of(disassembly.kernels_parse(LISTING)["_Z7plantedv"])}
        with (
            mock.patch("disassembly.module_measure", return_value=mixes),
            mock.patch("budgets.load", return_value={"kernels": allowed}),
        ):
            return outcome(disassembly.main, "module")

    def test_the_innermost_loop_that_multiplies_is_counted(self) -> None:
        mix = disassembly.mix_of(disassembly.kernels_parse(LISTING)["_Z7plantedv"])
        self.assertEqual(mix, disassembly.Mix(instructions=9, hmma=2, moves=3, round_trips=3))

    def test_a_kernel_passes_at_its_budget_and_fails_over_any_part_of_it(self) -> None:
        budget = {"moves": 1.5, "others": 2.0, "round_trips": 3}
        self.assertEqual(self.outcome_with({"planted": budget})[0], 0)
        for key in budget:
            status, printed = self.outcome_with({"planted": budget | {key: 1}})
            self.assertEqual(status, 1)
            self.assertIn(f"FAILED: planted: {key} is", printed)

    def test_a_kernel_without_a_budget_fails_and_so_does_a_budget_without_a_kernel(self) -> None:
        status, printed = self.outcome_with({"gone": {}})
        self.assertEqual(status, 1)
        self.assertIn("planted has no budget", printed)
        self.assertIn("gone has a budget, but was not found", printed)


class Steps(unittest.TestCase):
    def test_training_multiplies_six_times_for_each_weight_and_token(self) -> None:
        trace = steps.scenario_record("train-1b", FOLDER)
        layer = 2048 * (2048 + 512 + 512 + 2048) + 3 * 2048 * 8192
        self.assertEqual(counts.flops(trace.calls("gemm")), 6 * (16 * layer + 128256 * 2048) * 4 * 2048)

    def test_a_pass_that_does_more_than_its_budget_fails(self) -> None:
        with mock.patch.dict(steps.SCENARIOS, {"decode-8b": steps.decoding("--streams=8")}):
            status, printed = outcome(steps.main, "decode-8b")
        self.assertEqual(status, 1)
        self.assertIn("FAILED: decode-8b: upload_bytes is", printed)

    def test_a_block_beyond_its_kernels_launch_bounds_fails(self) -> None:
        halved = {kernel: most // 2 for kernel, most in launch_bounds(FOLDER / "recorded-cuda.so").items()}
        with mock.patch("steps.launch_bounds", return_value=halved):
            status, printed = outcome(steps.main, "decode-8b")
        self.assertEqual(status, 1)
        self.assertIn("is launched with 256 threads, and allows 128", printed)


class Dim3(ctypes.Structure):
    _fields_ = (("x", ctypes.c_uint), ("y", ctypes.c_uint), ("z", ctypes.c_uint))


class UniqueId(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_char * 128),)


def sizes(*values: int) -> list[ctypes.c_size_t]:
    return [ctypes.c_size_t(value) for value in values]


class Recorder(unittest.TestCase):
    """Calls the stand-ins as the module does."""

    def setUp(self) -> None:
        self.cuda = ctypes.CDLL(str(FOLDER / "librecorder.so"))
        self.nccl = ctypes.CDLL(str(FOLDER / "libnccl.so.2"))
        self.libc = ctypes.CDLL(None)
        self.libc.fopen.restype = ctypes.c_void_p
        self.path = Path(self.enterContext(tempfile.TemporaryDirectory())) / "trace.jsonl"
        self.file = ctypes.c_void_p(self.libc.fopen(bytes(self.path), b"w"))
        self.addCleanup(self.libc.fclose, self.file)
        self.addCleanup(self.cuda.recorder_start, None)
        self.cuda.recorder_start(self.file)
        self.device, self.pinned = ctypes.c_void_p(), ctypes.c_void_p()
        self.cuda.cudaMalloc(ctypes.byref(self.device), *sizes(4096))
        self.cuda.cudaMallocHost(ctypes.byref(self.pinned), *sizes(4096))
        self.cuda.recorder_note(b"mark", b"")

    def assert_counts(self, **expected: int) -> None:
        self.cuda.recorder_note(b"mark", b"")
        self.libc.fflush(self.file)
        counted = counts.counts_of(counts.trace_read(self.path))
        self.assertEqual({key: count for key, count in counted.items() if count and key != "device_bytes"}, expected)

    def test_launches_beyond_an_h100s_limits_are_refused(self) -> None:
        kernel = ctypes.create_string_buffer(b"planted")
        self.cuda["__cudaRegisterFunction"](None, kernel, kernel, kernel, -1)

        def launch(layers: int = 1, threads: int = 32, shared: int = 0) -> object:
            self.cuda.cudaLaunchKernel(kernel, Dim3(1, layers, 1), Dim3(threads, 1, 1), None, *sizes(shared), None)
            return self.cuda.cudaGetLastError()

        self.assertEqual(launch(65535, 1024, 48 * 1024), 0)
        self.assertEqual([launch(layers=65536), launch(layers=0), launch(threads=1025)], [INVALID_CONFIGURATION] * 3)
        self.assertEqual(launch(shared=48 * 1024 + 1), INVALID_VALUE)
        self.assertEqual(self.cuda.cudaFuncSetAttribute(kernel, 8, 227 * 1024 + 1), INVALID_VALUE)
        self.assertEqual(self.cuda.cudaFuncSetAttribute(kernel, 8, 227 * 1024), 0)
        self.assertEqual(launch(shared=227 * 1024), 0)
        self.assert_counts(launches=2)

    def test_bytes_are_counted_by_where_they_lie(self) -> None:
        pageable = ctypes.create_string_buffer(b"x" * 99)
        self.cuda.cudaMemset2DAsync(self.device, *sizes(64), 0, *sizes(10, 3), None)
        self.cuda.cudaMemcpy2DAsync(self.device, *sizes(64), self.device, *sizes(32, 8, 5), DEVICE_TO_DEVICE, None)
        self.cuda.cudaMemcpyAsync(self.device, self.pinned, *sizes(1000), HOST_TO_DEVICE, None)
        self.cuda.cudaMemcpyAsync(self.pinned, self.device, *sizes(200), DEVICE_TO_HOST, None)
        self.cuda.cudaMemcpyAsync(pageable, self.device, *sizes(7), DEVICE_TO_HOST, None)
        self.cuda.cudaStreamSynchronize(None)
        self.assertEqual(pageable.raw[:8], bytes(7) + b"x")
        self.assertEqual(self.cuda.cudaMemsetAsync(self.device, 0, *sizes(4097), None), INVALID_VALUE)
        self.assert_counts(
            cleared_bytes=30, copied_bytes=40, upload_bytes=1000, download_bytes=207, pageable_bytes=7, host_waits=1
        )

    def test_nccl_calls_are_counted_by_kind_group_and_peer(self) -> None:
        link = ctypes.c_void_p()
        self.nccl.ncclCommInitRank(ctypes.byref(link), 4, UniqueId(), 0)
        self.nccl.ncclGroupStart()
        for peer in (1, 3, 1):
            self.nccl.ncclSend(self.device, *sizes(5), NCCL_BF16, peer, link, None)
        self.nccl.ncclGroupEnd()
        self.nccl.ncclAllReduce(self.device, self.device, *sizes(2048), NCCL_BF16, 0, link, None)
        overrun = self.nccl.ncclAllGather(self.device, self.device, *sizes(513), NCCL_BF16, link, None)
        self.assertEqual(overrun, NCCL_INVALID_ARGUMENT)
        self.assert_counts(
            nccl_groups=2, nccl_sends=3, nccl_peers=2, nccl_sent_bytes=30, nccl_all_reduces=1, blocking_communicators=1
        )
