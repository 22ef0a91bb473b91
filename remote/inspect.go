package remote

// StateKey returns the Redis key of the partition's position and log, for tools.
// It exists once a node has used the namespace.
func (p *Partition) StateKey() string { return p.stateKey }
