// Caddy is the standard Caddy server with the x429 module built in.
package main

import (
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	_ "github.com/caddyserver/caddy/v2/modules/standard"

	_ "github.com/caddyx429/caddy-x429"
)

func main() {
	caddycmd.Main()
}
