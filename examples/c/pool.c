/* The caller runs whatever no thread has claimed, so a thread that is asleep delays nobody. An idle thread looks for
   work for a moment before it sleeps, because the next layer is usually microseconds away. */
#include "pool.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

enum { LOOKS_BEFORE_SLEEP = 500 };

typedef struct {
  cwise_pool pool;
  void (*task)(void *arg, int worker);
  void *arg;
  /* Tasks 1 to `unclaimed` are yet to be started. Task 0 is the caller's. */
  atomic_int unclaimed, unfinished, sleepers;
  atomic_bool closed;
  pthread_mutex_t lock;
  pthread_cond_t wanted;
  pthread_t threads[];
} Team;

/* Runs one unclaimed task, if there is one. */
static bool help(Team *team) {
  int left = team->unclaimed;
  while (left > 0 && !atomic_compare_exchange_weak(&team->unclaimed, &left, left - 1)) {}
  if (left <= 0) return false;
  team->task(team->arg, left);
  team->unfinished--;
  return true;
}

static void *serve(void *context) {
  Team *team = context;
  for (int looks = 0; !team->closed;) {
    if (help(team)) {
      looks = 0;
    } else if (++looks < LOOKS_BEFORE_SLEEP) {
      sched_yield();
    } else {
      pthread_mutex_lock(&team->lock);
      team->sleepers++;
      while (team->unclaimed <= 0 && !team->closed) pthread_cond_wait(&team->wanted, &team->lock);
      team->sleepers--;
      pthread_mutex_unlock(&team->lock);
      looks = 0;
    }
  }
  return NULL;
}

static void wake(Team *team) {
  pthread_mutex_lock(&team->lock);
  pthread_cond_broadcast(&team->wanted);
  pthread_mutex_unlock(&team->lock);
}

static void run(void *context, void (*task)(void *arg, int worker), void *arg, int n) {
  Team *team = context;
  if (n < 1) return;
  team->task = task;
  team->arg = arg;
  team->unfinished = n - 1;
  team->unclaimed = n - 1;
  if (team->sleepers > 0) wake(team);
  task(arg, 0);
  while (help(team)) {}
  while (team->unfinished > 0) sched_yield();
}

cwise_pool *pool_create(int workers) {
  Team *team = calloc(1, sizeof(Team) + (workers > 1 ? workers - 1 : 0) * sizeof(pthread_t));
  if (!team) return NULL;
  pthread_mutex_init(&team->lock, NULL);
  pthread_cond_init(&team->wanted, NULL);
  int started = 0;
  while (started + 1 < workers && pthread_create(&team->threads[started], NULL, serve, team) == 0) started++;
  team->pool = (cwise_pool){team, started + 1, run};
  return &team->pool;
}

void pool_destroy(cwise_pool *pool) {
  if (!pool) return;
  Team *team = pool->ctx;
  team->closed = true;
  wake(team);
  for (int i = 0; i + 1 < pool->workers; i++) pthread_join(team->threads[i], NULL);
  pthread_cond_destroy(&team->wanted);
  pthread_mutex_destroy(&team->lock);
  free(team);
}
