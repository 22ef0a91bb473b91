//go:build unix

package redistest

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"os/exec"
	"testing"
)

func TestMain(m *testing.M) {
	ChildMain(map[string]Role{
		"echo": func(args []string) error {
			for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
				fmt.Println(args[0] + lines.Text())
			}
			return nil
		},
		"listener": func([]string) error {
			l, err := net.Listen("tcp", "127.0.0.1:0")
			if err != nil {
				return err
			}
			defer l.Close()
			fmt.Println(l.Addr())
			for {
				if _, err := l.Accept(); err != nil {
					return err
				}
			}
		},
		"parent": func([]string) error {
			cmd := exec.Command(os.Args[0])
			cmd.Env, cmd.Stdout = append(os.Environ(), roleVariable+"=listener"), os.Stdout
			p := startProcess(&testing.T{}, cmd)
			fmt.Println("tied")
			<-p.exited
			return nil
		},
	})
	os.Exit(m.Run())
}

func TestChildAnswersAfterAPause(t *testing.T) {
	c := StartChild(t, "echo", "heard ")
	c.Pause()
	c.Send("this")
	c.Resume()
	c.Expect("heard this")
}

func TestProcessesDieWithAKilledParent(t *testing.T) {
	parent := StartChild(t, "parent")
	addr := min(parent.Read(), parent.Read()) // it sorts before "tied"
	listening := func() bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	}
	if !listening() {
		t.Fatal("the grandchild is not listening")
	}
	parent.Kill()
	Eventually(t, "the grandchild to die", func() bool { return !listening() })
}
