package sdk

import (
	"bytes"
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
)

const spec = `openapi: %s
info: {title: Pets, version: "1"}
servers:
  - url: /v1
paths:
  # Comments stay.
  /health:
    get:
      responses:
        "200": {description: Fine}
  /pets/{id}:
    parameters: [{name: id, in: path, required: true, schema: {type: integer}}]
    get:
      responses:
        "200": {description: A pet}
    delete:
      responses:
        "200": {description: Gone}
`

const limits = `
	x429_discovery
	handle /v1/health {
		respond 200
	}
	handle_path /v1/* {
		x429 /pets/* 1/1m {
			limit deletes 1/1h {
				match method DELETE
			}
			upgrade immediate {
				price 0.004 USDC
				capacity 9/1m
				skips default
				rail mock {
					trust client
				}
			}
			headers %s
		}
	}`

func TestRealResponsesMatchTheMergedSpec(t *testing.T) {
	openapi3filter.RegisterBodyDecoder("text/html", openapi3filter.PlainBodyDecoder)
	for _, c := range []struct{ version, headers, edge string }{
		{"3.0.3", "ratelimit", ""},
		{"3.1.0", "draft legacy", "x429_edge /v1/pets/* 3/1m"},
		{"3.0.3", "off", ""},
	} {
		t.Run(c.headers, func(t *testing.T) {
			url, caddyfile := serve(t, c.edge+fmt.Sprintf(limits, c.headers), reply("{}"))
			merge := func(spec []byte) []byte {
				cmd := exec.Command(caddy, "x429", "openapi", "--config", caddyfile, "--merge", "-")
				cmd.Stdin = bytes.NewReader(spec)
				merged, err := cmd.Output()
				if err != nil {
					t.Fatal(err)
				}
				return merged
			}
			merged := merge(fmt.Appendf(nil, spec, c.version))
			if !bytes.Equal(merge(merged), merged) || !bytes.Contains(merged, []byte("# Comments stay.")) {
				t.Errorf("merging is not idempotent, or lost a comment:\n%s", merged)
			}
			doc, err := openapi3.NewLoader().LoadFromData(merged)
			if err != nil || doc.Validate(t.Context()) != nil {
				t.Fatalf("%v %v in:\n%s", err, doc.Validate(t.Context()), merged)
			}
			pet := doc.Paths.Find("/pets/{id}")
			limitsOf := func(op *openapi3.Operation) string {
				return strings.Replace(fmt.Sprint(op.Extensions["x-rate-limits"]), "edge ", "", 1)
			}
			if doc.Paths.Find("/health").Get.Responses.Status(429) != nil || limitsOf(pet.Get) != "[default]" || limitsOf(pet.Delete) != "[default deletes]" {
				t.Errorf("the wrong operations are limited:\n%s", merged)
			}

			var sent []string
			for i, accept := range []string{"*/*", "*/*", "text/html", "*/*"} {
				req, _ := http.NewRequest("GET", url+"/v1/pets/1", nil)
				req.Header.Set("Accept", accept)
				resp, err := http.DefaultClient.Do(req)
				if err != nil {
					t.Fatal(err)
				}
				defer resp.Body.Close()
				if err := openapi3filter.ValidateResponse(t.Context(), &openapi3filter.ResponseValidationInput{
					RequestValidationInput: &openapi3filter.RequestValidationInput{Request: req, Route: &routers.Route{Spec: doc, Operation: pet.Get}},
					Status:                 resp.StatusCode, Header: resp.Header, Body: resp.Body,
					Options: &openapi3filter.Options{IncludeResponseStatus: true},
				}); err != nil || (resp.StatusCode == 200) != (i == 0) {
					t.Errorf("response %d, %s: %v", i, resp.Status, err)
				}
				for name := range resp.Header {
					sent = append(sent, name)
				}
			}
			for name := range pet.Get.Responses.Status(429).Value.Headers {
				if name = http.CanonicalHeaderKey(name); !slices.Contains(sent, name) && name != "X-Should-Retry" {
					t.Errorf("%s is documented but was never sent", name)
				}
			}
		})
	}
}
