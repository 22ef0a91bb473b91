//go:build unix

package redistest

import (
	"errors"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"testing"
)

// tieToThisProcess has a shell kill child when a pipe from this process closes,
// which happens even if this process is killed or panics.
func tieToThisProcess(child *os.Process) (untie func(), err error) {
	guard := exec.Command("/bin/sh", "-c", `trap '' INT TERM HUP; read -r _; kill -9 "$0"`, strconv.Itoa(child.Pid))
	if _, err := guard.StdinPipe(); err != nil {
		return nil, err
	}
	if err := guard.Start(); err != nil {
		return nil, err
	}
	return func() {
		_ = guard.Process.Kill()
		_ = guard.Wait()
	}, nil
}

func signalPause(t testing.TB, p *os.Process, paused bool) {
	t.Helper()
	if !paused {
		must(t, p.Signal(syscall.SIGCONT))
		return
	}
	must(t, p.Signal(syscall.SIGSTOP))
	// Threads run on for a moment after the signal is sent.
	for {
		if _, err := syscall.Wait4(p.Pid, nil, syscall.WUNTRACED, nil); !errors.Is(err, syscall.EINTR) {
			must(t, err)
			return
		}
	}
}
