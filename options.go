package x429

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
)

// An option is a kind of line in a Caddyfile block.
type option struct {
	// usage is both the grammar and the help: the name, then one <word> for
	// each argument. A last "<word>..." takes one or more. A last " ..." leaves
	// the whole line for parse to read from the dispenser.
	usage  string
	repeat bool
	parse  func(args []string) error
}

const single, many = false, true

var optionName = regexp.MustCompile(`^[a-z0-9_]{1,24}$`)

func (o option) name() string {
	name, _, _ := strings.Cut(o.usage, " ")
	return name
}

// parseBlock reads the block that follows, if any. It calls check, which may be
// nil, after each line, so that every error names its line.
func parseBlock(d *caddyfile.Dispenser, check func() error, options ...option) error {
	seen := map[string]bool{}
	for nesting := d.Nesting(); d.NextBlock(nesting); {
		line := d.Token()
		i := slices.IndexFunc(options, func(o option) bool { return o.name() == line.Text })
		if i < 0 {
			return errorAt(line, unknownOption(line.Text, options))
		}
		o := options[i]
		if seen[line.Text] && !o.repeat {
			return errorAt(line, fmt.Errorf("%s is given twice; write it once, as %s", line.Text, o.usage))
		}
		seen[line.Text] = true

		err := o.read(d)
		if err == nil && check != nil {
			err = check()
		}
		if err != nil {
			return errorAt(line, err)
		}
	}
	return nil
}

// read parses the rest of the option's line. Its own errors quote no argument,
// since one may be a secret.
func (o option) read(d *caddyfile.Dispenser) error {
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

func unknownOption(name string, options []option) error {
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

// errorAt has err, if not nil, name the line of token, unless it names one.
func errorAt(token caddyfile.Token, err error) error {
	if _, placed := errors.AsType[placedError](err); placed || err == nil {
		return err
	}
	d := caddyfile.NewDispenser([]caddyfile.Token{token})
	d.Next()
	return placedError{d.WrapErr(err)}
}

// parseGuest reads a line that names a module in the given namespace.
func parseGuest(d *caddyfile.Dispenser, namespace, example string) (caddyfile.Unmarshaler, error) {
	d.NextArg()
	id := namespace + "." + d.Val()
	if _, err := caddy.GetModule(id); err != nil {
		var names []string
		for _, module := range caddy.GetModules(namespace) {
			names = append(names, module.ID.Name())
		}
		return nil, fmt.Errorf("unknown module; this Caddy has %s, as in %s", strings.Join(names, " and "), example)
	}
	return caddyfile.UnmarshalModule(d, id)
}

func setString(field *string) func([]string) error {
	return func(args []string) error {
		if *field = args[0]; *field == "" {
			return errors.New("the value is empty")
		}
		return nil
	}
}

func setStrings(field *[]string) func([]string) error {
	return func(args []string) error {
		*field = args
		return nil
	}
}

func setNumber(field *int) func([]string) error {
	return func(args []string) (err error) {
		if *field, err = strconv.Atoi(args[0]); err != nil || *field <= 0 {
			return fmt.Errorf("invalid number %q: write a whole number above 0, like 24", args[0])
		}
		return nil
	}
}

func setDuration(field *caddy.Duration) func([]string) error {
	return func(args []string) error {
		duration, err := caddy.ParseDuration(args[0])
		if *field = caddy.Duration(duration); err != nil || duration <= 0 {
			return fmt.Errorf("invalid duration %q: write one above zero with its unit, like 30s or 2m", args[0])
		}
		return nil
	}
}
