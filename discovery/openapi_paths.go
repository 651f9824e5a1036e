package discovery

import (
	"net/url"
	"path"
	"slices"
	"strings"
)

var methods = []string{"get", "put", "post", "delete", "options", "head", "patch", "trace"}

// maxRefChain ends a cycle of path items.
const maxRefChain = 32

// An operation is a draft of one, with the limits of all paths that lead to it.
type operation struct {
	*node
	limits []Limit
}

// operations returns the operations under the paths of root, a draft.
func (a API) operations(root *node) ([]*operation, error) {
	if root.get("paths").is(nullNode) {
		return nil, nil
	}
	paths, err := root.open("paths")
	if err != nil {
		return nil, err
	}

	var operations []*operation
	byNode := map[*node]*operation{}
	for _, p := range paths.members {
		if strings.HasPrefix(p.key, "x-") || p.value.is(nullNode) {
			continue
		}
		items, err := pathItems(root, paths, p.key)
		if err != nil {
			return nil, err
		}
		for _, item := range items {
			for _, m := range item.members {
				if !slices.Contains(methods, m.key) || m.value.is(nullNode) {
					continue
				}
				n, err := item.open(m.key)
				if err != nil {
					return nil, err
				}
				op := byNode[n]
				if op == nil {
					op = &operation{node: n}
					byNode[n], operations = op, append(operations, op)
				}
				prefix := serverPath(slices.Concat([]*node{n}, items, []*node{root}))
				op.limits = append(op.limits, a.applying(strings.ToUpper(m.key), prefix+p.key)...)
			}
		}
	}
	return operations, nil
}

func (a API) applying(method, path string) []Limit {
	if a.Applying == nil || len(a.Limits) == 0 {
		return a.Limits
	}
	return a.Applying(method, path)
}

// pathItems returns drafts of a path's item and of those in the same file that
// its $ref leads to.
func pathItems(root, paths *node, key string) ([]*node, error) {
	item, err := paths.open(key)
	if err != nil {
		return nil, err
	}
	items := []*node{item}
	for strings.HasPrefix(item.scalar("$ref"), "#/") {
		ref := item.get("$ref")
		if len(items) == maxRefChain {
			return nil, ref.errorf("the $ref %q leads in a circle", ref.text)
		}
		if item, err = openRef(root, ref); err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	return items, nil
}

var pointerEscapes = strings.NewReplacer("~1", "/", "~0", "~")

func openRef(root, ref *node) (n *node, err error) {
	pointer := strings.TrimPrefix(ref.text, "#/")
	if decoded, err := url.PathUnescape(pointer); err == nil {
		pointer = decoded
	}
	n = root
	for key := range strings.SplitSeq(pointer, "/") {
		if key = pointerEscapes.Replace(key); n.get(key) == nil {
			return nil, ref.errorf("the $ref %q leads nowhere", ref.text)
		}
		if n, err = n.open(key); err != nil {
			return nil, err
		}
	}
	return n, nil
}

// serverPath returns the path, without a final slash, of the first server of
// the first scope that has any. Variables take their defaults.
func serverPath(scopes []*node) string {
	for _, scope := range scopes {
		servers := scope.get("servers")
		if !servers.is(sequenceNode) || len(servers.members) == 0 {
			continue
		}
		server := servers.members[0].value
		address := server.scalar("url")
		for _, v := range server.get("variables").entries() {
			address = strings.ReplaceAll(address, "{"+v.key+"}", v.value.scalar("default"))
		}
		// url.Parse would refuse a variable that is left in the host.
		if scheme, rest, ok := strings.Cut(address, "//"); ok && !strings.Contains(scheme, "/") {
			_, address, _ = strings.Cut(rest, "/")
		}
		return strings.TrimSuffix(path.Clean("/"+address), "/")
	}
	return ""
}
