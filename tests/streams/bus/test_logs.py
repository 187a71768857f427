import signal
import subprocess
import sys


def test_a_crash_in_native_code_leaves_its_place_in_the_log(tmp_path):
    script = "import ctypes; from streams.bus import logs; logs.configure('INFO'); ctypes.string_at(0)"
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=tmp_path, check=False)
    assert ended.returncode == -signal.SIGSEGV
    assert "Segmentation fault" in ended.stderr
    assert "in string_at" in ended.stderr
