package discovery

import (
	"slices"
	"strings"
)

const (
	ownMarker       = "x-x429" // true in each component that Merge may replace
	limitsExtension = "x-rate-limits"

	componentsRef = "#/components/"
	ownHeadersRef = componentsRef + "headers/X429"
	refusalName   = "TooManyRequests"
	refusalRef    = componentsRef + "responses/" + refusalName
)

// describe returns what the document should become.
func (a API) describe(root *node) (*node, error) {
	if err := checkVersion(root); err != nil {
		return nil, err
	}
	components, err := a.components()
	if err != nil {
		return nil, err
	}
	root = root.edit()
	operations, err := a.operations(root)
	if err != nil {
		return nil, err
	}
	for _, op := range operations {
		if err := op.describe(a.Limits); err != nil {
			return nil, err
		}
	}
	if err := addComponents(root, components); err != nil {
		return nil, err
	}
	removeStaleComponents(root, components)
	return root, nil
}

func checkVersion(root *node) error {
	version := root.get("openapi")
	switch swagger := root.get("swagger"); {
	case version == nil && swagger != nil:
		return swagger.errorf("Swagger 2.0 is not supported: convert the file to OpenAPI 3.0 or 3.1")
	case version == nil:
		return root.errorf(`not an OpenAPI document: there is no "openapi" version at the top level`)
	case !strings.HasPrefix(version.text+".", "3.0.") && !strings.HasPrefix(version.text+".", "3.1."):
		return version.errorf("OpenAPI version %q is not supported: it must be 3.0 or 3.1", version.text)
	}
	return nil
}

// describe brings the operation up to date. all is every limit of the API.
func (op *operation) describe(all []Limit) error {
	if err := op.listLimits(); err != nil {
		return err
	}
	if len(op.limits) == 0 {
		op.prune("responses", func(m member) bool { return m.key == "429" && m.value.scalar("$ref") == refusalRef })
		if !op.get("responses").is(mappingNode) {
			return nil
		}
	}
	responses, err := op.open("responses")
	if err != nil {
		return err
	}
	if len(op.limits) > 0 && responses.get("429").is(nullNode) {
		responses.set("429", newRef(refusalRef))
	}

	var sent []header
	for _, h := range budgetHeaders {
		if slices.ContainsFunc(op.limits, h.sentBy) && slices.ContainsFunc(all, h.sentBy) {
			sent = append(sent, h)
		}
	}
	for _, m := range responses.members {
		if len(m.key) == 3 && m.key[0] == '2' && m.value.is(mappingNode) && m.value.get("$ref") == nil {
			response := m.value.edit()
			responses.set(m.key, response)
			if err := setBudgetHeaders(response, sent); err != nil {
				return err
			}
		}
	}
	return nil
}

func (op *operation) listLimits() error {
	listed := op.get(limitsExtension)
	own := listed.is(sequenceNode) && !slices.ContainsFunc(listed.members, func(m member) bool { return !m.value.is(stringNode) })
	switch {
	case len(op.limits) == 0:
		if own {
			op.remove(limitsExtension)
		}
		return nil
	case !own && !listed.is(nullNode):
		return listed.errorf("this %s was not written by x429, which lists the operation's limits there: rename or remove it", limitsExtension)
	}

	names := &node{kind: sequenceNode}
	for _, l := range op.limits {
		if !slices.ContainsFunc(names.members, func(m member) bool { return m.value.text == l.Name }) {
			names.members = append(names.members, member{value: newString(l.Name)})
		}
	}
	op.set(limitsExtension, names)
	return nil
}

// setBudgetHeaders leaves alone a header that the response describes itself.
func setBudgetHeaders(response *node, sent []header) error {
	for _, h := range sent {
		headers, err := response.open("headers")
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(headers.members, func(m member) bool { return strings.EqualFold(m.key, h.name) }) {
			headers.set(h.name, newRef(h.ref()))
		}
	}
	response.prune("headers", func(m member) bool {
		ref := m.value.scalar("$ref")
		isTarget := func(h header) bool { return h.ref() == ref }
		return strings.HasPrefix(ref, ownHeadersRef) && !slices.ContainsFunc(sent, isTarget) && slices.ContainsFunc(budgetHeaders, isTarget)
	})
	return nil
}

func isOwn(component *node) bool { return component.scalar(ownMarker) == "true" }

func addComponents(root, wanted *node) error {
	clash := func(section, name string) error {
		if c := root.get("components").get(section).get(name); c != nil && !isOwn(c) {
			return c.errorf("components.%s.%s was not written by x429, which needs the name: rename it, or add %q to have it replaced",
				section, name, ownMarker+": true")
		}
		return nil
	}
	// Even without limits, since references to it are taken for ours.
	if err := clash("responses", refusalName); err != nil {
		return err
	}
	for _, s := range wanted.members {
		components, err := root.open("components")
		if err != nil {
			return err
		}
		section, err := components.open(s.key)
		if err != nil {
			return err
		}
		for _, c := range s.value.members {
			if err := clash(s.key, c.key); err != nil {
				return err
			}
			section.set(c.key, c.value)
		}
	}
	return nil
}

// removeStaleComponents spares any that the document still refers to.
func removeStaleComponents(root, wanted *node) {
	sections := []string{"headers", "responses", "schemas"}
	stale := map[string]*node{}
	visited := map[*node]bool{}
	for _, section := range sections {
		for _, c := range root.get("components").get(section).entries() {
			if isOwn(c.value) && wanted.get(section).get(c.key) == nil {
				stale[componentsRef+section+"/"+c.key], visited[c.value] = c.value, true
			}
		}
	}
	if len(stale) == 0 {
		return
	}

	var spare func(n *node)
	spare = func(n *node) {
		if visited[n] {
			return
		}
		if n.shared {
			visited[n] = true
		}
		if ref := n.scalar("$ref"); stale[ref] != nil {
			target := stale[ref]
			delete(stale, ref)
			delete(visited, target)
			spare(target)
		}
		for _, m := range n.members {
			spare(m.value)
		}
	}
	spare(root)

	components := root.get("components").edit()
	for _, section := range sections {
		components.prune(section, func(c member) bool { return stale[componentsRef+section+"/"+c.key] != nil })
	}
	root.set("components", components)
	if len(components.members) == 0 {
		root.remove("components")
	}
}
