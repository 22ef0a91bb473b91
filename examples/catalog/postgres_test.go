//go:build unix

package main

import (
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/tiercache/tiercache/internal/redistest"
)

// postgres is a server that logs every statement, and ends with the test.
type postgres struct{ url, logPath string }

func startPostgres(t *testing.T) postgres {
	for _, program := range []string{"initdb", "postgres"} {
		if _, err := exec.LookPath(program); err != nil {
			redistest.Unavailable(t, "this test needs PostgreSQL's "+program+" on the PATH")
		}
	}
	dir, err := os.MkdirTemp("", "postgres") // no other user can enter t.TempDir
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	owner := unprivilegedOwner(t, dir)
	command := func(name string, args ...string) *exec.Cmd {
		cmd := exec.Command(name, args...)
		cmd.Dir, cmd.SysProcAttr = dir, &syscall.SysProcAttr{Credential: owner}
		return cmd
	}
	if out, err := command("initdb", "-D", "data", "-U", "shop", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync").CombinedOutput(); err != nil {
		t.Fatalf("initdb: %v\n%s", err, out)
	}

	port := redistest.FreePort(t)
	p := postgres{fmt.Sprintf("postgres://shop@127.0.0.1:%d/postgres?sslmode=disable", port), filepath.Join(dir, "log")}
	// The shell stops the server when its input closes, even if this process is killed.
	server := command("/bin/sh", "-c", `postgres "$@" >log 2>&1 & read -r _; kill -INT $!; wait`, "sh",
		"-D", "data", "-h", "127.0.0.1", "-p", strconv.Itoa(port), "-k", "", "-F", "-c", "log_statement=all")
	input, err := server.StdinPipe()
	must(t, err)
	must(t, server.Start())
	t.Cleanup(func() {
		_ = input.Close()
		_ = server.Wait()
	})
	redistest.Eventually(t, "PostgreSQL to start", func() bool {
		conn, err := pgx.Connect(t.Context(), p.url)
		return err == nil && conn.Close(t.Context()) == nil
	})
	return p
}

// unprivilegedOwner gives dir to another user if we are root, as whom PostgreSQL refuses to run.
func unprivilegedOwner(t *testing.T, dir string) *syscall.Credential {
	if os.Geteuid() != 0 {
		return nil
	}
	nobody, err := user.Lookup("nobody")
	must(t, err)
	uid, err := strconv.Atoi(nobody.Uid)
	must(t, err)
	gid, err := strconv.Atoi(nobody.Gid)
	must(t, err)
	must(t, os.Chown(dir, uid, gid))
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
}

// statements counts the statements so far that contain text.
func (p postgres) statements(t *testing.T, text string) int {
	log, err := os.ReadFile(p.logPath)
	must(t, err)
	return strings.Count(string(log), text)
}
