package dirstore_test

import (
	"maps"
	"slices"
	"testing"
)

func TestFindSyncs(t *testing.T) {
	where := map[string][]scenario{}
	for _, s := range scenarios {
		tr := trial{seed: 1, sites: map[string]bool{}}
		tr.points(t, s)
		for site := range tr.sites {
			where[site] = append(where[site], s)
		}
	}
	for _, site := range slices.Sorted(maps.Keys(where)) {
		t.Log(site, len(where[site]), where[site][0].name)
	}
}
