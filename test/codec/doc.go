// Package codec has the codecs' tests that need the types of pgx, decimal, ent,
// oauth2 and GORM, which the library's own module does not require.
package codec
