package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"text/tabwriter"
	"time"

	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"

	"github.com/caddyx429/caddy-x429/internal/adminapi"
)

// admin is the flags of a command that calls a running Caddy.
type admin struct {
	address, config, adapter string
	json                     bool
}

func (a *admin) addFlags(cmd *cobra.Command) *cobra.Command {
	f := cmd.Flags()
	f.StringVar(&a.address, "address", "", "the admin API's address, if it is not the default")
	f.StringVarP(&a.config, "config", "c", "", "a config `file` to take that address from")
	f.StringVarP(&a.adapter, "adapter", "a", "", "the config adapter")
	f.BoolVar(&a.json, "json", false, "print the admin API's JSON")
	return cmd
}

func statusCommand() *cobra.Command {
	var a admin
	return a.addFlags(&cobra.Command{
		Use:     "status [<limit> [<key>...]]",
		Short:   "Shows the limits of a running Caddy, or one client's usage",
		Example: "  caddy x429 status\n  caddy x429 status default 192.0.2.1",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return show(cmd, &a, adminapi.UsagePath, &adminapi.Bucket{Limit: args[0], Key: args[1:]}, printUsage)
			}
			return show(cmd, &a, adminapi.LimitsPath, nil, printLimits)
		},
	})
}

func resetCommand() *cobra.Command {
	var a admin
	return a.addFlags(&cobra.Command{
		Use:     "reset <limit> [<key>...]",
		Short:   "Gives one client of a running Caddy its whole budget back",
		Example: "  caddy x429 reset exports ann",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return show(cmd, &a, adminapi.ResetPath, &adminapi.Bucket{Limit: args[0], Key: args[1:]}, printUsage)
		},
	})
}

// show calls the admin API, with a POST if there is a bucket, and prints its answer.
func show[T any](cmd *cobra.Command, a *admin, path string, bucket *adminapi.Bucket, rows func(io.Writer, T)) error {
	address, err := caddycmd.DetermineAdminAPIAddress(a.address, nil, a.config, a.adapter)
	if err != nil {
		return err
	}
	method, body := http.MethodGet, io.Reader(nil)
	if bucket != nil {
		text, _ := json.Marshal(bucket) // strings always encode
		method, body = http.MethodPost, bytes.NewReader(text)
	}
	resp, err := caddycmd.AdminAPIRequest(address, method, path, nil, body)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if a.json {
		_, err := io.Copy(cmd.OutOrStdout(), resp.Body)
		return err
	}
	var answer T
	if err := json.NewDecoder(resp.Body).Decode(&answer); err != nil {
		return err
	}
	table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	rows(table, answer)
	return table.Flush()
}

func printLimits(w io.Writer, answer adminapi.Limits) {
	fmt.Fprintln(w, "LIMIT\tRATE\tKEYS\tWAITING\tLONGEST WAIT\tBY")
	for _, l := range answer.Limits {
		if l.DryRun {
			l.Rate += " (dry run)"
		}
		fmt.Fprintf(w, "%s\t%s\t%d\t%d\t%v\t%s\n", l.Name, l.Rate, l.Keys, l.Waiting, time.Duration(l.LongestWait)*time.Second, strings.Join(l.By, " "))
	}
}

func printUsage(w io.Writer, u adminapi.Usage) {
	fmt.Fprintln(w, "LIMIT\tCOUNT\tUSED\tREMAINING\tRESET\tWAITING")
	fmt.Fprintf(w, "%s\t%d\t%d\t%d\t%v\t%d\n", u.Limit, u.Count, u.Used, u.Remaining, time.Duration(u.Reset)*time.Second, u.Waiting)
}
