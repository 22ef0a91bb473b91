package redistest

import "strconv"

// quickReplication spares a new replica the waits of a diskless transfer.
var quickReplication = []string{"--repl-diskless-sync", "no", "--hz", "50"}

func (s *Server) replication(name string) string { return s.field(name, "INFO", "replication") }

func (s *Server) isMaster() bool { return s.replication("role") == "master" }

func (s *Server) follows(master *Server) bool {
	return s.replication("master_port") == strconv.Itoa(master.port)
}

// catchUp waits until the replica s has everything that master has now.
func (s *Server) catchUp(master *Server) {
	s.t.Helper()
	Eventually(s.t, s.Addr+" to replicate "+master.Addr, func() bool {
		return s.follows(master) && s.replication("master_link_status") == "up"
	})
	offset := func(of *Server) int64 {
		n, err := strconv.ParseInt(of.replication("master_repl_offset"), 10, 64)
		must(s.t, err)
		return n
	}
	target := offset(master)
	Eventually(s.t, s.Addr+" to catch up", func() bool { return offset(s) >= target })
}

// detach makes the replica s miss all later writes while it still looks fit for
// promotion: it reconnects to its master as a user who does not exist.
func (s *Server) detach(master *Server) {
	s.t.Helper()
	s.catchUp(master)
	s.do("CONFIG", "SET", "masteruser", "nobody")
	s.do("CONFIG", "SET", "masterauth", "wrong")
	s.do("CLIENT", "KILL", "TYPE", "master")
}

// attached reports whether detach has not been called since the server started or was promoted.
func (s *Server) attached() bool { return s.do("CONFIG", "GET", "masterauth").([]any)[1] != "wrong" }

func (s *Server) undoDetach() {
	s.do("CONFIG", "SET", "masteruser", "")
	s.do("CONFIG", "SET", "masterauth", "")
}

// handOver kills master, once its replica has every write that it is meant to have.
func handOver(master, replica *Server) {
	master.t.Helper()
	if master.running() && replica.attached() {
		replica.catchUp(master)
	}
	master.Stop()
	replica.undoDetach()
}
