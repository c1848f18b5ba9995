package registry_test

import (
	"slices"
	"testing"

	"github.com/tensortidy/tensortidy/internal/registry"
)

func TestRemoveTakesOutItsOwnEntryOnce(t *testing.T) {
	var l registry.List[string]
	first, second, third := l.Add("a"), l.Add("b"), l.Add("a")
	first()
	first()
	if got := slices.Collect(l.All()); !slices.Equal(got, []string{"b", "a"}) || l.Empty() {
		t.Fatalf("the list holds %v, and Empty is %v", got, l.Empty())
	}
	second()
	third()
	if !l.Empty() {
		t.Fatalf("the list still holds %v", slices.Collect(l.All()))
	}
}

func TestALoopMayChangeTheList(t *testing.T) {
	var l registry.List[int]
	remove := l.Add(1)
	l.Add(2)
	var seen []int
	for v := range l.All() {
		seen = append(seen, v)
		remove()
		l.Add(10 * v)
	}
	if after := slices.Collect(l.All()); !slices.Equal(seen, []int{1, 2}) || !slices.Equal(after, []int{2, 10, 20}) {
		t.Fatalf("the loop saw %v and left %v", seen, after)
	}
}
