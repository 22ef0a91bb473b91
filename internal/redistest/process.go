package redistest

import (
	"os/exec"
	"sync"
	"testing"
)

// forking is held while a process starts, since it shares our sockets until then.
var forking sync.Mutex

// process is a program that ends no later than the test process.
type process struct {
	cmd    *exec.Cmd
	exited chan struct{}
	paused bool
}

func startProcess(t testing.TB, cmd *exec.Cmd) *process {
	t.Helper()
	forking.Lock()
	defer forking.Unlock()
	must(t, cmd.Start())
	untie, err := tieToThisProcess(cmd.Process)
	if err != nil {
		_ = cmd.Process.Kill()
		t.Fatal(err)
	}
	p := &process{cmd: cmd, exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // most are killed
		untie()
		close(p.exited)
	}()
	return p
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // it may have ended already
	<-p.exited
}

func (p *process) alive() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

func (p *process) setPaused(t testing.TB, paused bool) {
	t.Helper()
	if p.paused != paused && p.alive() {
		p.paused = paused
		signalPause(t, p.cmd.Process, paused)
	}
}
