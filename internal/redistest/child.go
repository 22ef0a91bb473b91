package redistest

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"
)

const roleVariable = "TIERCACHE_CHILD_ROLE"

// Role is the main function of a child. It hears Child.Send on standard input,
// and what it prints on standard output goes to Child.Read.
type Role func(args []string) error

// ChildMain must be called first in TestMain. In a process made by StartChild
// it runs the role and exits; otherwise it returns at once.
func ChildMain(roles map[string]Role) {
	name, isChild := os.LookupEnv(roleVariable)
	if !isChild {
		return
	}
	err := fmt.Errorf("ChildMain was not given this role")
	if role := roles[name]; role != nil {
		err = role(os.Args[1:])
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "child %q: %v\n", name, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// Child is the test binary running a Role in a process of its own.
type Child struct {
	t       testing.TB
	process *process
	input   *os.File
	output  *os.File
	lines   *bufio.Scanner
}

// StartChild starts a process that runs the named role with args.
func StartChild(t testing.TB, role string, args ...string) *Child {
	t.Helper()
	if _, isChild := os.LookupEnv(roleVariable); isChild {
		t.Fatal("a child is running the tests: call redistest.ChildMain in TestMain")
	}
	binary, err := os.Executable()
	must(t, err)
	stdin, input, err := os.Pipe()
	must(t, err)
	defer stdin.Close()
	output, stdout, err := os.Pipe()
	must(t, err)
	defer stdout.Close()

	cmd := exec.Command(binary, args...)
	cmd.Env = append(os.Environ(), roleVariable+"="+role, "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, os.Stderr
	c := &Child{t: t, process: startProcess(t, cmd), input: input, output: output, lines: bufio.NewScanner(output)}
	t.Cleanup(func() {
		c.Kill()
		_ = input.Close()
		_ = output.Close()
	})
	return c
}

// Send writes a line to the child's standard input.
func (c *Child) Send(line string) {
	c.t.Helper()
	_, err := fmt.Fprintln(c.input, line)
	must(c.t, err)
}

// Read returns the child's next line, and fails the test if none comes.
func (c *Child) Read() string {
	c.t.Helper()
	_ = c.output.SetReadDeadline(time.Now().Add(patience)) // Windows pipes have no deadlines
	if !c.lines.Scan() {
		c.t.Fatalf("the child's output ended (error: %v)", c.lines.Err())
	}
	return c.lines.Text()
}

// Expect fails the test unless the child's next line is want.
func (c *Child) Expect(want string) {
	c.t.Helper()
	if got := c.Read(); got != want {
		c.t.Fatalf("the child said %q, want %q", got, want)
	}
}

// Kill sends SIGKILL and returns once the child is gone.
func (c *Child) Kill() { c.process.kill() }

// Pause sends SIGSTOP and returns once the child has stopped.
func (c *Child) Pause() { c.process.setPaused(c.t, true) }

// Resume sends SIGCONT.
func (c *Child) Resume() { c.process.setPaused(c.t, false) }
