package sdk

import (
	"cmp"
	"context"

	"github.com/sbx-provisioner/sbx/sdk/internal/pb"
)

// Both ends of the calls about caches.

func (b *backendClient) Caches(ctx context.Context) ([]CacheInfo, error) {
	m, err := b.client.plugin.Caches(ctx, &pb.CacheRequest{Backend: b.handle})
	return mapSlice(m.GetCaches(), func(m *pb.CacheInfo) CacheInfo {
		return CacheInfo{Key: m.GetKey(), Location: m.GetLocation(), InUse: m.GetInUse(), LastUsed: timeFromWire(m.GetLastUsedMillis())}
	}), b.client.broken.failIfServed(ctx, err)
}

func (s *pluginServer) Caches(ctx context.Context, m *pb.CacheRequest) (*pb.CachesResponse, error) {
	b, err := s.backend(m.GetBackend())
	if err != nil {
		return nil, err
	}
	keeper, ok := b.Backend.(CacheKeeper)
	if !ok {
		return &pb.CachesResponse{}, nil
	}
	caches, err := keeper.Caches(ctx)
	return &pb.CachesResponse{Caches: mapSlice(caches, func(c CacheInfo) *pb.CacheInfo {
		return &pb.CacheInfo{Key: c.Key, Location: c.Location, InUse: c.InUse, LastUsedMillis: timeToWire(c.LastUsed)}
	})}, err
}

func (b *backendClient) RemoveCache(ctx context.Context, req RemoveCacheRequest) error {
	_, err := b.client.plugin.RemoveCache(ctx, &pb.CacheRequest{Backend: b.handle, Key: req.Key})
	return b.client.broken.failIfServed(ctx, err)
}

func (s *pluginServer) RemoveCache(ctx context.Context, m *pb.CacheRequest) (*pb.Done, error) {
	b, err := s.backend(m.GetBackend())
	if err := cmp.Or(err, checkName("cache key", m.GetKey())); err != nil {
		return nil, err
	}
	if keeper, ok := b.Backend.(CacheKeeper); ok {
		err = keeper.RemoveCache(ctx, RemoveCacheRequest{Key: m.GetKey()})
	}
	return &pb.Done{}, err
}
