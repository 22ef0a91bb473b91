// Package install tests the library as a new user gets it: from a git
// repository, into an empty module.
package install
