CFLAGS = -Wall
LDLIBS = -lutil -lrt -lpthread

# A second make, so that the two share a job server.
check:
	$(MAKE) probes
	./probes
