package ent

// Attach gives a user that was built by hand what a query would have: the client, and
// the note that its reports are loaded. This file is not generated.
func (c *Client) Attach(u *User) *User {
	u.config = c.config
	u.Edges.loadedTypes[0] = u.Edges.Reports != nil
	return u
}
