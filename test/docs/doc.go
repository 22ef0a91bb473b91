// Package docs tests the manual, which is the Markdown files at the root and
// in docs: each Go block compiles, and each relative link leads somewhere.
//
// A block that starts with a package clause is a whole file. Any other is a
// fragment, which is completed like this:
//
//   - It sees the imports and declarations of testdata/preamble.go, such as ctx,
//     rdb, node, products and db. Add there what a new fragment takes for granted.
//   - Its own imports, types and functions start in the first column, and replace
//     those of the same name in the preamble.
//   - Its other lines are the body of a function that returns an error.
//   - It may leave variables and imports unused.
//
// A block sees nothing of the blocks before it. It may import any package that
// a module of go.work requires.
package docs
