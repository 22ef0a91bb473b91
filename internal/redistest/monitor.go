package redistest

import (
	"bufio"
	"crypto/rand"
	"io"
	"net"
	"strings"
	"time"
)

// Work is the size of one command. Unlike its duration, it does not depend on the machine.
type Work struct {
	// Name is the command's, in lower case.
	Name string
	// Calls counts the commands that a script ran.
	Calls int
	// Words counts the names and arguments of the command and of those calls.
	Words int
}

// Monitor runs during, and returns the work of each command that a real server ran meanwhile.
func (s *Server) Monitor(during func()) (commands []Work) {
	s.t.Helper()
	conn, err := net.Dial("tcp", s.Addr)
	must(s.t, err)
	defer conn.Close()
	_, err = io.WriteString(conn, "MONITOR\r\n")
	must(s.t, err)
	feed := bufio.NewReader(conn)
	if line, err := feed.ReadString('\n'); line != "+OK\r\n" {
		s.t.Fatalf("MONITOR on %s: %q, %v", s.Addr, line, err)
	}

	// The server keeps the lines until they are read, so reading competes with nothing.
	during()
	end := rand.Text()
	s.do("ECHO", end)
	must(s.t, conn.SetReadDeadline(time.Now().Add(patience)))
	for {
		line, err := feed.ReadString('\n')
		must(s.t, err)
		source, command, _ := strings.Cut(line, `] "`)
		name, arguments, _ := strings.Cut(command, `"`)
		words := 1 + strings.Count(arguments, ` "`) - strings.Count(arguments, ` " `)
		switch {
		case strings.HasPrefix(arguments, ` "`+end):
			return commands
		case !strings.HasSuffix(source, " lua"):
			commands = append(commands, Work{Name: strings.ToLower(name), Words: words})
		case len(commands) > 0: // a script's calls follow it
			commands[len(commands)-1].Calls++
			commands[len(commands)-1].Words += words
		}
	}
}
