package codec_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/tiered"
)

type tokenRow struct {
	Access, Type, Refresh string
	Expiry                time.Time
	Extras                map[string]any
}

// A token does not list its extras, so the row names those that it keeps.
func toTokenRow(token *oauth2.Token) (tokenRow, error) {
	extras := map[string]any{"id_token": token.Extra("id_token"), "account": token.Extra("account")}
	return tokenRow{token.AccessToken, token.TokenType, token.RefreshToken, token.Expiry, extras}, nil
}

func fromTokenRow(row tokenRow) (*oauth2.Token, error) {
	token := oauth2.Token{AccessToken: row.Access, TokenType: row.Type, RefreshToken: row.Refresh, Expiry: row.Expiry}
	return token.WithExtra(row.Extras), nil
}

func TestAnOAuth2TokenIsRefusedForItsPrivateFields(t *testing.T) {
	for _, c := range both[*oauth2.Token]() {
		wantError(t, c.Check(), "Token.raw", "Token.expiryDelta", "codec.Via")
	}
}

func TestACachedOAuth2TokenKeepsItsExtras(t *testing.T) {
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"access_token":"a","token_type":"bearer","expires_in":3600,"id_token":"i","account":{"id":7}}`)
	}))
	defer provider.Close()
	var expiry time.Time
	load := func(ctx context.Context, _ int) (*oauth2.Token, error) {
		token, err := (&clientcredentials.Config{TokenURL: provider.URL}).Token(ctx)
		if err == nil {
			expiry = token.Expiry
		}
		return token, err
	}
	opts := tiered.Options[int, *oauth2.Token]{
		Codec:   codec.Via(codec.Msgpack[tokenRow](), toTokenRow, fromTokenRow),
		TTLFunc: func(_ int, token *oauth2.Token) time.Duration { return time.Until(token.Expiry) - time.Minute },
	}
	onEveryPath(t, opts, load, func(token *oauth2.Token) {
		account, _ := token.Extra("account").(map[string]any)
		if !token.Valid() || token.AccessToken != "a" || !token.Expiry.Equal(expiry) || token.Extra("id_token") != "i" || account["id"] != 7.0 {
			t.Errorf("got %#v", token)
		}
		token.AccessToken = ""
		clear(account)
	})
}
