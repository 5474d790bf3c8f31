package service

import (
	"slices"

	"github.com/sbx-provisioner/sbx/internal/model"
)

// Order adds to the wanted services those that they depend on, and returns batches that start
// one after another. The presets that depend on nothing come first, together. The others may need
// them, and each other, so they follow one at a time: in the order declared, but after what they depend on.
func Order(declared, wanted []model.Service) [][]model.Service {
	batches, placed := [][]model.Service{nil}, map[string]bool{}
	var place func(s model.Service)
	place = func(s model.Service) {
		if placed[s.Name] {
			return
		}
		placed[s.Name] = true
		for _, other := range declared {
			if slices.Contains(s.DependsOn, other.Name) {
				place(other)
			}
		}
		if s.Preset != "" && len(s.DependsOn) == 0 {
			batches[0] = append(batches[0], s)
		} else {
			batches = append(batches, []model.Service{s})
		}
	}
	for _, s := range wanted {
		place(s)
	}
	return batches
}
