package rig

import (
	"os"
	"os/exec"
	"testing"
)

// Need skips a test that lacks something, except in CI, where it fails.
func Need(t testing.TB, have bool, what string) {
	t.Helper()
	switch {
	case have:
	case os.Getenv("CI") == "true":
		t.Fatal("this test needs " + what)
	default:
		t.Skip("this test needs " + what)
	}
}

// NeedProgram is Need for a program, whose path it returns.
func NeedProgram(t testing.TB, name, debianPackage string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	Need(t, err == nil, name+"; install it with: apt-get install "+debianPackage)
	return path
}
