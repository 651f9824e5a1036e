// Package block parses Caddyfile blocks from a table of their options, so that every
// error names its line and a valid form.
package block

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
)

// An Option is a kind of line in a block.
//
// Its usage is both its grammar and its help: the name, then one <word> for each
// argument. A last "<word>..." takes one or more. A last " ..." leaves the whole
// line for its parse function to read from the dispenser.
type Option struct {
	usage  string
	repeat bool
	parse  func(args []string) error
}

// Once returns an option that may be given once. See Option for the form of usage.
func Once(usage string, parse func(args []string) error) Option { return Option{usage, false, parse} }

// Many returns an option that may be repeated.
func Many(usage string, parse func(args []string) error) Option { return Option{usage, true, parse} }

var optionName = regexp.MustCompile(`^[a-z0-9_]{1,24}$`)

func (o Option) name() string {
	name, _, _ := strings.Cut(o.usage, " ")
	return name
}

// Parse reads the block that follows, if any. It calls check, which may be
// nil, after each line, so that every error names its line.
func Parse(d *caddyfile.Dispenser, check func() error, options ...Option) error {
	seen := map[string]bool{}
	for nesting := d.Nesting(); d.NextBlock(nesting); {
		line := d.Token()
		i := slices.IndexFunc(options, func(o Option) bool { return o.name() == line.Text })
		if i < 0 {
			return ErrorAt(line, unknownOption(line.Text, options))
		}
		o := options[i]
		if seen[line.Text] && !o.repeat {
			return ErrorAt(line, fmt.Errorf("%s is given twice; write it once, as %s", line.Text, o.usage))
		}
		seen[line.Text] = true

		err := o.read(d)
		if err == nil && check != nil {
			err = check()
		}
		if err != nil {
			return ErrorAt(line, err)
		}
	}
	return nil
}

// read parses the rest of the option's line. Its own errors quote no argument,
// since one may be a secret.
func (o Option) read(d *caddyfile.Dispenser) error {
	args, want := d.RemainingArgs(), strings.Count(o.usage, "<")
	if len(args) < want || len(args) > want && !strings.HasSuffix(o.usage, "...") {
		return fmt.Errorf("wrong number of arguments; write %s", o.usage)
	}
	if strings.HasSuffix(o.usage, " ...") {
		for range args {
			d.Prev()
		}
	}
	return o.parse(args)
}

func unknownOption(name string, options []Option) error {
	usages := make([]string, len(options))
	for i, o := range options {
		usages[i] = o.usage
	}
	if optionName.MatchString(name) {
		return fmt.Errorf("unknown option %q; valid here: %s", name, strings.Join(usages, "; "))
	}
	return fmt.Errorf("this line does not start with an option; valid here: %s", strings.Join(usages, "; "))
}

// A placedError already names its line.
type placedError struct{ error }

// ErrorAt has err, if not nil, name the line of token, unless it names one.
func ErrorAt(token caddyfile.Token, err error) error {
	if _, placed := errors.AsType[placedError](err); placed || err == nil {
		return err
	}
	d := caddyfile.NewDispenser([]caddyfile.Token{token})
	d.Next()
	return placedError{d.WrapErr(err)}
}

// Guest reads a line that names a module in the given namespace, and returns the
// module's JSON with that name under "module".
func Guest(d *caddyfile.Dispenser, namespace, example string) (json.RawMessage, error) {
	d.NextArg()
	name := d.Val()
	id := namespace + "." + name
	if _, err := caddy.GetModule(id); err != nil {
		var names []string
		for _, module := range caddy.GetModules(namespace) {
			names = append(names, module.ID.Name())
		}
		return nil, fmt.Errorf("unknown module; this Caddy has %s, as in %s", strings.Join(names, " and "), example)
	}
	module, err := caddyfile.UnmarshalModule(d, id)
	if err != nil {
		return nil, err
	}
	return caddyconfig.JSONModuleObject(module, "module", name, nil), nil
}

// Module reads the block of a guest module that takes no arguments, and then calls check.
func Module(d *caddyfile.Dispenser, check func() error, options ...Option) error {
	d.Next()
	line := d.Token()
	if d.CountRemainingArgs() > 0 {
		return ErrorAt(line, fmt.Errorf("%s takes its options in a block, with lines like %s", line.Text, options[0].usage))
	}
	if err := Parse(d, nil, options...); err != nil {
		return err
	}
	return ErrorAt(line, check())
}

// String stores the one argument, which must not be empty.
func String(field *string) func([]string) error {
	return func(args []string) error {
		if *field = args[0]; *field == "" {
			return errors.New("the value is empty")
		}
		return nil
	}
}

// Strings stores all arguments.
func Strings(field *[]string) func([]string) error {
	return func(args []string) error {
		*field = args
		return nil
	}
}

// Number stores a whole number above zero.
func Number(field *int) func([]string) error {
	return func(args []string) (err error) {
		if *field, err = strconv.Atoi(args[0]); err != nil || *field <= 0 {
			return fmt.Errorf("invalid number %q: write a whole number above 0, like 24", args[0])
		}
		return nil
	}
}

// Duration stores a duration above zero.
func Duration(field *caddy.Duration) func([]string) error {
	return func(args []string) error {
		duration, err := caddy.ParseDuration(args[0])
		if *field = caddy.Duration(duration); err != nil || duration <= 0 {
			return fmt.Errorf("invalid duration %q: write one above zero with its unit, like 30s or 2m", args[0])
		}
		return nil
	}
}
