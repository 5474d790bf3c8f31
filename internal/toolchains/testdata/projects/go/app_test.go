package app

import (
	"testing"

	"example.com/greeting"
)

func TestGreeting(t *testing.T) {
	if greeting.Text != "hello" {
		t.Fatal(greeting.Text)
	}
}
