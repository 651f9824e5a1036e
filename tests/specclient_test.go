package tests

import (
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/gowebpki/jcs"
)

// This client knows the protocol alone, and uses none of this module's code.
func TestClientWrittenFromTheProtocol(t *testing.T) {
	s := serve(t, "x429 1/2s")
	public, _, _ := ed25519.GenerateKey(nil)
	clientKey := "ed25519:" + base64.RawURLEncoding.EncodeToString(public)

	call := func(path, ticket string, into any) (int, http.Header) {
		t.Helper()
		req, _ := http.NewRequest("GET", "http://"+s.address+path, nil)
		req.Header.Set("X429-Client-Key", clientKey)
		if ticket != "" {
			req.Header.Set("X429-Ticket", ticket)
		}
		resp, err := http.DefaultClient.Do(req)
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		if into != nil {
			if err := json.NewDecoder(resp.Body).Decode(into); err != nil {
				t.Fatal(err)
			}
		}
		return resp.StatusCode, resp.Header
	}
	unprefix := func(text any) []byte {
		raw, _ := base64.RawURLEncoding.DecodeString(strings.TrimPrefix(text.(string), "ed25519:"))
		return raw
	}

	call("/v1/infer", "", nil)
	var offer struct{ Ticket map[string]any }
	status, header := call("/v1/infer", "", &offer)
	if status != 429 || header.Get("X429-Version") != "1" {
		t.Fatalf("got %d, want an x429 offer", status)
	}
	presented, _ := json.MarshalIndent(offer.Ticket, "", " ")

	var doc struct {
		Issuer string
		Keys   []struct{ Kid, Alg, PublicKey string }
	}
	link, _, _ := strings.Cut(header.Get("Link"), ">")
	call(link[1:], "", &doc)
	if key := doc.Keys[0]; doc.Issuer != offer.Ticket["issuer"] || key.Kid != offer.Ticket["kid"] || key.Alg != "Ed25519" {
		t.Fatalf("the ticket %s does not match %+v", presented, doc)
	}
	sig := unprefix(offer.Ticket["sig"])
	delete(offer.Ticket, "sig")
	unsigned, _ := json.Marshal(offer.Ticket)
	canonical, _ := jcs.Transform(unsigned)
	if !ed25519.Verify(unprefix(doc.Keys[0].PublicKey), canonical, sig) {
		t.Fatal("the signature does not verify")
	}

	notBefore, _ := time.Parse(time.RFC3339, offer.Ticket["notBefore"].(string))
	time.Sleep(time.Until(notBefore))
	for _, want := range []int{200, 410} {
		if got, _ := call("/v1/infer", base64.URLEncoding.EncodeToString(presented), nil); got != want {
			t.Fatalf("redeeming got %d, want %d", got, want)
		}
	}
}
